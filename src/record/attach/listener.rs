//! Talks to the thread in a job that answers `optrace attach`; see `python/_optrace_listener.py`.

use std::ffi::OsStr;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, process};

use anyhow::{Context, Result, bail, ensure};

use super::targets;
use crate::record::processes;
use crate::record::signals::Interruption;
use crate::support::programs;

pub const CURE: &str = "Cure: install optrace's wheel in the job's Python, and start the job with OPTRACE_ATTACH=1; or start it with `optrace profile --standby`";
/// The first answer waits for the tiers, which may need the compiler.
const PATIENCE: Duration = Duration::from_secs(120);
/// Run by the job's own Python, as only the same version can reach into it.
const REMOTE_EXEC: &str = "
import sys
if not hasattr(sys, 'remote_exec'):
    sys.exit('its Python is %d.%d, and only 3.14 and later take code from outside' % sys.version_info[:2])
try:
    sys.remote_exec(int(sys.argv[1]), sys.argv[2])
except PermissionError:
    sys.exit('the system lets no debugger into it (see kernel.yama.ptrace_scope, and CAP_SYS_PTRACE in a container)')
except Exception as error:
    sys.exit('its Python refuses: %s' % error)
";

pub struct Listener {
    pub pid: u32,
    stream: UnixStream,
}

impl Listener {
    /// `None` if the process does not listen. Anyone can take the socket's name, so its owner is checked.
    pub fn reach(pid: u32) -> Option<Self> {
        let name = format!("optrace-{}-{pid}", targets::namespace(process::id(), "pid"));
        let stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name).ok()?).ok()?;
        stream
            .set_read_timeout(Some(Duration::from_millis(50)))
            .ok()?;
        (peer(&stream).ok()? == pid).then_some(Self { pid, stream })
    }

    pub fn send(&mut self, message: &[u8]) -> Result<()> {
        self.stream.write_all(message).context("it has hung up")
    }

    /// The answer is a line, which is empty unless the process refuses.
    pub fn await_consent(&mut self, interruption: &Interruption) -> Result<()> {
        let (mut line, mut byte, began) = (Vec::new(), [0], Instant::now());
        while byte != *b"\n" {
            match self.stream.read(&mut byte) {
                Ok(0) => bail!("it has hung up"),
                Ok(_) => line.extend(byte),
                Err(error)
                    if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::Interrupted) =>
                {
                    ensure!(!interruption.has_come(), "optrace was interrupted");
                    ensure!(began.elapsed() < PATIENCE, "it does not answer");
                }
                Err(error) => return Err(error).context("it has hung up"),
            }
        }
        let refusal = String::from_utf8_lossy(line.trim_ascii());
        ensure!(refusal.is_empty(), "{refusal}");
        Ok(())
    }
}

/// Has the process run `script` once its main thread next runs Python.
pub fn plant(pid: u32, script: &Path) -> Result<()> {
    let link = format!("/proc/{pid}/exe");
    let program = fs::read_link(&link).context("cannot find its program")?;
    ensure!(
        (program.file_name()).is_some_and(|name| name.as_encoded_bytes().starts_with(b"python")),
        "its program {} is not Python itself. {CURE}",
        program.display()
    );
    let mut command = duct::cmd!(
        program,
        "-I",
        "-S",
        "-c",
        REMOTE_EXEC,
        pid.to_string(),
        script
    );
    let libraries = OsStr::new("LD_LIBRARY_PATH");
    if let Some(path) = processes::environment(pid)?.remove(libraries) {
        command = command.env(libraries, path);
    }
    let (status, text) = programs::ask(&command).context("cannot run its Python")?;
    ensure!(status.success(), "{}. {CURE}", text.trim());
    Ok(())
}

#[allow(
    unsafe_code,
    reason = "the standard library's call for this is unstable"
)]
fn peer(stream: &UnixStream) -> io::Result<u32> {
    let mut peer = libc::ucred {
        pid: 0,
        uid: 0,
        gid: 0,
    };
    let (socket, mut size) = (stream.as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
    let place = (&raw mut peer).cast();
    // SAFETY: the kernel writes at most `size` bytes to `peer`.
    match unsafe {
        libc::getsockopt(
            socket,
            libc::SOL_SOCKET,
            libc::SO_PEERCRED,
            place,
            &mut size,
        )
    } {
        0 => Ok(peer.pid.cast_unsigned()),
        _ => Err(io::Error::last_os_error()),
    }
}
