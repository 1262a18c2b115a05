//! Gets CUPTI's one subscription in a process that was started without us.
//!
//! Once torch.profiler has run, its library Kineto keeps that subscription. Only its handle can end
//! it. So Kineto is made to show its handle, and then to subscribe again, through the stand-ins.

use std::ffi::CStr;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use super::hub::Hub;
use super::{MULTIPLE_SUBSCRIBERS, Refusal, SUCCESS, Status, Subscriber, stand_ins};
use crate::sys::{Library, loader};

const TORCH: &str = "libtorch_cpu";

/// `has_profiler` says that torch.profiler is at work. It would lose its records.
pub fn claim(has_profiler: bool) -> Result<(), Refusal> {
    if stand_ins::are_in_place() {
        return Ok(());
    }
    if has_profiler {
        return Err(Refusal {
            cause: "torch.profiler had CUPTI first, and is still running".to_owned(),
            cure: "start optrace before it, or after it has stopped",
        });
    }
    let hub = Hub::load().as_ref().map_err(Refusal::clone)?;
    hub.cupti.check_version()?;
    if hub.subscriber() == Err(MULTIPLE_SUBSCRIBERS)
        && let Some(kineto) = Kineto::find()
        && let Some(handle) = kineto.handle(hub)
        && (hub.cupti.unsubscribe)(handle) == SUCCESS
    {
        stand_ins::take_over()?;
        (kineto.subscribe)(kineto.object);
        (kineto.enable_again)(kineto.object);
    }
    let status = hub.subscriber().err().unwrap_or(SUCCESS);
    hub.cupti.check("cuptiSubscribe", status)
}

/// `libkineto::CuptiCallbackApi`.
struct Kineto {
    object: usize,
    disable: extern "C" fn(usize, u32, u32) -> bool,
    subscribe: extern "C" fn(usize),
    enable_again: extern "C" fn(usize) -> bool,
}

impl Kineto {
    fn find() -> Option<Self> {
        const SINGLETON: &CStr = c"_ZN9libkineto16CuptiCallbackApi9singletonEv";
        const DISABLE: &CStr =
            c"_ZN9libkineto16CuptiCallbackApi15disableCallbackE20CUpti_CallbackDomainj";
        const SUBSCRIBE: &CStr = c"_ZN9libkineto16CuptiCallbackApi15initCallbackApiEv";
        const ENABLE_AGAIN: &CStr = c"_ZN9libkineto16CuptiCallbackApi17reenableCallbacksEv";
        let path = loader::path_of(TORCH).filter(|_| cfg!(target_arch = "x86_64"))?;
        let torch = Library::open(&path).ok()?;
        // SAFETY: the names hold the types of the arguments. In some releases the singleton is a
        // `shared_ptr`, which x86-64 returns through a first argument, and in others a reference.
        unsafe {
            let get: extern "C" fn(&mut [usize; 2]) -> usize = torch.function(SINGLETON).ok()?;
            let mut shared = [0; 2];
            let reference = get(&mut shared);
            Some(Self {
                object: if shared[0] == 0 { reference } else { shared[0] },
                disable: torch.function(DISABLE).ok()?,
                subscribe: torch.function(SUBSCRIBE).ok()?,
                enable_again: torch.function(ENABLE_AGAIN).ok()?,
            })
        }
    }

    /// Has it switch off a callback that does not exist. `None` if it is no subscriber.
    fn handle(&self, hub: &Hub) -> Option<Subscriber> {
        static SEEN: AtomicUsize = AtomicUsize::new(0);
        extern "C" fn look(_: u32, who: Subscriber, _: u32, _: u32) -> Status {
            SEEN.store(who.0, Relaxed);
            SUCCESS
        }
        let lead_to = |address: usize| {
            loader::each(|object| {
                let target = |name: &[u8]| (name == b"cuptiEnableCallback").then_some(address);
                if object.is_named(TORCH) {
                    // SAFETY: both addresses below are functions of that type.
                    unsafe { object.redirect_imports(target) };
                }
            });
        };
        lead_to(look as *const () as usize);
        (self.disable)(self.object, 0, 0);
        lead_to(hub.cupti.enable_callback as usize);
        Some(Subscriber(SEEN.swap(0, Relaxed))).filter(|handle| handle.0 != 0)
    }
}
