//! Tests through the real executables. One that needs an extra which is missing shows as ignored.

mod damage;
mod fake_gpu;
mod gates;
mod gpu;
mod harness;
mod launcher;
mod recording;
mod rocpd;
mod support;
mod tiers;

use std::env;

use libtest_mimic::{Arguments, Completion, Trial};

#[derive(Clone, Copy)]
enum Needs {
    Nothing,
    Gpu,
    SharedData,
}

/// Lists a module's tests under their own names.
#[macro_export]
macro_rules! tests {
    ($needs:ident: $($test:ident),+ $(,)?) => {
        vec![$($crate::trial(concat!(module_path!(), "::", stringify!($test)), $crate::Needs::$needs, $test)),+]
    };
}

fn trial(path: &str, needs: Needs, test: fn()) -> Trial {
    Trial::ignorable_test(path.trim_start_matches("integration::"), move || {
        match needs {
            Needs::Gpu if !support::has_gpu() => {
                return Ok(Completion::ignored_with("needs an NVIDIA GPU"));
            }
            Needs::SharedData if !support::shared_data().is_dir() => {
                let reason = "needs AMD's sample files in ../shared/data/rocm";
                return if env::var_os("OPTRACE_REQUIRE_EXTRAS").is_some() {
                    Err(reason.into())
                } else {
                    Ok(Completion::ignored_with(reason))
                };
            }
            _ => test(),
        }
        Ok(Completion::Completed)
    })
}

fn main() -> std::process::ExitCode {
    let modules = [
        damage::all,
        fake_gpu::all,
        gates::all,
        gpu::all,
        harness::all,
        launcher::all,
        rocpd::all,
        tiers::all,
    ];
    libtest_mimic::run(
        &Arguments::from_args(),
        modules.iter().flat_map(|all| all()).collect(),
    )
    .exit_code()
}
