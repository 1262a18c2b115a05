// Runs the WebAssembly engine of Perfetto's viewer, whose folder is the argument, as its worker would.
// Standard input has the requests, and standard output gets the replies.
const fs = require("fs");
const path = require("path");
const vm = require("vm");

const read = (name) => fs.readFileSync(path.join(process.argv[2], name));
const replies = [];
const port = { postMessage: (bytes) => replies.push(bytes) };

globalThis.self = globalThis;
globalThis.location = { href: "file:///" };
globalThis.WorkerGlobalScope = class {};
globalThis.XMLHttpRequest = class {
  open(_method, name) {
    this.response = read(name);
  }
  send() {}
};
// The engine refuses to run where it sees Node.
vm.runInThisContext(`(function (process, require) { ${read("engine_bundle.js")}\n})`)();
self.onmessage({ data: port });
setImmediate(() => {
  port.onmessage({ data: new Uint8Array(fs.readFileSync(0)) });
  process.stdout.write(Buffer.concat(replies));
});
