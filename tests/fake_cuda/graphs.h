// The stand-in's graphs, each a chain of nodes. It is part of cupti.cpp.
// As with the real driver, an executable holds copies of the nodes. Those of child graphs and of
// conditional bodies move into it under new ids, and a body's records name no launch.

namespace {

enum NodeType : uint32_t { kKernelNode, kCopyNode, kFillNode, kChildNode = 4, kConditionalNode = 13 };
constexpr uint32_t kNodeCreated = 13, kNodeCloned = 20;
constexpr int kTurnsOfALoop = 2;

struct Graph;

struct Node {
  uint64_t id;
  uint32_t type;
  const char *name, *recorded_name;
  Graph* inner;
  Node* previous;
};

struct Graph {
  uint64_t next_id = [] { static uint64_t graphs; return ++graphs << 32; }();
  std::vector<Node*> nodes;
};

Graph *captured, *executable;

Node* add(Graph* graph, Node content, const Node* original = nullptr) {
  content.id = graph->next_id++;
  content.previous = graph->nodes.empty() ? nullptr : graph->nodes.back();
  Node* node = graph->nodes.emplace_back(new Node(content));
  const GraphData descriptor{graph, nullptr, node, original};
  const ResourceData data{nullptr, nullptr, &descriptor};
  notify(kResource, kNodeCreated, &data);
  if (original) notify(kResource, kNodeCloned, &data);
  return node;
}

Graph* clone(const Graph* graph, Graph* flattened_into = nullptr) {
  auto* copy = new Graph;
  for (const Node* node : graph->nodes) {
    Node* made = add(copy, *node, node);
    if (node->inner) made->inner = clone(node->inner, flattened_into ? flattened_into : copy);
  }
  for (Node* node : copy->nodes) {
    if (flattened_into) node->id = flattened_into->next_id++;
  }
  return copy;
}

void run(const Node& node, uint32_t correlation) {
  if (node.inner) {
    const bool is_loop = node.type == kConditionalNode;
    for (int turn = 0; turn < (is_loop ? kTurnsOfALoop : 1); ++turn) {
      for (const Node* each : node.inner->nodes) run(*each, is_loop ? 0 : correlation);
    }
  } else if (node.type == kKernelNode) {
    Kernel kernel{};
    kernel.name = node.recorded_name, kernel.node = node.id;
    execute(kernel, correlation);
    if (tool.kinds[kConcurrentKernel]) tool.timers.push_back((Kernel*)(tool.buffer + tool.used - kRecordBytes));
  } else {
    Transfer transfer{node.type};
    transfer.node = node.id;
    execute(transfer, correlation);
  }
}

void submit(const Node& node) { captured ? void(add(captured, node)) : run(node, last_correlation); }

void update(Graph* running, const Graph* graph) {
  for (size_t index = 0; index < graph->nodes.size(); ++index) {
    Node &old = *running->nodes[index], &now = *graph->nodes[index];
    old.recorded_name = now.recorded_name;
    if (old.inner) update(old.inner, now.inner);
  }
}

}  // namespace

extern "C" {

void fake_begin_capture() { call(kBeginCapture, [] { captured = new Graph; }); }

Graph* fake_finish_capture() {
  Graph* graph = captured;
  call(kEndCapture, [] { captured = nullptr; });
  return graph;
}

// Replays and updates are of the graph that was instantiated last.
void fake_instantiate(Graph* graph) {
  call(kInstantiate, [&] { executable = clone(graph); }, {&executable, graph});
}

void fake_end_capture() { fake_instantiate(fake_finish_capture()); }
void fake_update(Graph* graph) { call(kUpdate, [&] { update(executable, graph); }, {executable, graph}); }

void fake_replay() {
  const auto work = [] {
    if (tool.kinds[kConcurrentKernel] || tool.kinds[kCopyNode] || tool.kinds[kFillNode]) tool.timers.clear();
    for (Kernel* record : tool.timers) record->end = now();
    for (const Node* node : executable->nodes) run(*node, last_correlation);
  };
  call(kReplay, work, {executable});
}

// Appends a node without a launch: a kernel with this name, or a child graph or a loop around `inner`.
void fake_add_node(Graph* graph, uint32_t type, const char* name, Graph* inner) {
  const struct {
    uint32_t type, reserved[3];
    uint64_t handle;
    uint32_t condition, count;
    Graph** bodies;
    uint64_t rest[27];
  } parameters{type, {}, 0, 1, 1, &inner, {}};
  Node* node;
  const auto work = [&] { node = add(graph, {0, type, strdup(name), unloaded_name, inner}); };
  call(kAddNode, work, {&node, graph, nullptr, nullptr, &parameters});
}

// What the driver tells of a graph. A function's handle is its name.
int cuGraphNodeGetType(const Node* node, uint32_t* type) { return *type = node->type, 0; }
int cuGraphChildGraphNodeGetGraph(const Node* node, Graph** graph) { return *graph = node->inner, 0; }
int cuGraphKernelNodeGetParams_v2(const Node* node, const char** function) { return *function = node->name, 0; }
int cuFuncGetName(const char** name, const char* function) { return *name = function, fault("nameless"); }

int cuGraphGetNodes(const Graph* graph, Node** nodes, size_t* count) {
  if (nodes) std::copy(graph->nodes.begin(), graph->nodes.end(), nodes);
  return *count = graph->nodes.size(), 0;
}

int cuGraphNodeGetDependencies(const Node* node, Node** nodes, size_t* count) {
  if (nodes) *nodes = node->previous;
  return *count = node->previous != nullptr, 0;
}
}
