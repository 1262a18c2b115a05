//! Lets a second thread prepare batches of input while the first takes them in.

use std::sync::mpsc::{Receiver, Sender, SyncSender, channel, sync_channel};
use std::thread::{Builder, Scope, ScopedJoinHandle};

use anyhow::{Context, Result, anyhow};

const WAITING_BATCHES: usize = 6;

/// An error of `produce` reaches `consume` after the batches that came before it. This itself fails
/// only if no thread can be started.
pub fn relay<B: Default + Send, T>(
    produce: impl FnOnce(&Outlet<B>) -> Result<()> + Send,
    consume: impl FnOnce(Inlet<B>) -> T,
) -> Result<T> {
    std::thread::scope(|scope| spawn(scope, produce).map(consume))
}

/// The producer stops when its inlet is dropped.
pub fn spawn<'scope, B: Default + Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    produce: impl FnOnce(&Outlet<B>) -> Result<()> + Send + 'scope,
) -> Result<Inlet<B>> {
    let ((full, batches), (used, empty)) = (sync_channel(WAITING_BATCHES), channel());
    start_thread(scope, move || {
        let outlet = Outlet { full, empty };
        if let Err(error) = produce(&outlet) {
            // A consumer that has stopped has an error of its own.
            let _ = outlet.full.send(Err(error));
        }
    })?;
    Ok(Inlet {
        batches,
        used,
        current: None,
    })
}

pub fn start_thread<'scope, T: Send + 'scope>(
    scope: &'scope Scope<'scope, '_>,
    work: impl FnOnce() -> T + Send + 'scope,
) -> Result<ScopedJoinHandle<'scope, T>> {
    (Builder::new().spawn_scoped(scope, work))
        .context("cannot start a thread (check the limits on processes and memory)")
}

pub struct Outlet<B> {
    full: SyncSender<Result<B>>,
    empty: Receiver<B>,
}

impl<B: Default> Outlet<B> {
    /// Leaves a used batch in its place, for the caller to clear. Fails if the consumer has stopped.
    pub fn pass(&self, batch: &mut B) -> Result<()> {
        let full = std::mem::replace(batch, self.empty.try_recv().unwrap_or_default());
        self.full
            .send(Ok(full))
            .map_err(|_| anyhow!("nobody reads on"))
    }
}

pub struct Inlet<B> {
    batches: Receiver<Result<B>>,
    used: Sender<B>,
    current: Option<B>,
}

impl<B> Inlet<B> {
    /// `None` at the end.
    pub fn next(&mut self) -> Result<Option<&B>> {
        if let Some(batch) = self.current.take() {
            // A producer that has ended needs none.
            let _ = self.used.send(batch);
        }
        self.current = self.batches.recv().ok().transpose()?;
        Ok(self.current.as_ref())
    }
}
