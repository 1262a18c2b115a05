//! Tests through the real executables. One that needs an extra which is missing shows as ignored.

mod analysis;
mod coverage;
mod doctor;
mod fake_rocm;
mod profile;
mod python_package;
mod slow;
mod support;
mod tutorial;

use std::env;

use libtest_mimic::{Arguments, Completion, Trial};

#[derive(Clone, Copy)]
enum Needs {
    Nothing,
    Gpu,
    /// A torch that is built for CUDA, with or without a GPU.
    CudaBuild,
    SharedData,
    /// A program on `PATH`.
    Program(&'static str),
}

impl Needs {
    fn missing(self) -> Option<String> {
        match self {
            Self::Gpu if !support::has_gpu() => Some("needs an NVIDIA GPU".to_owned()),
            Self::CudaBuild if !support::has_cuda_build() => {
                Some("needs a torch that is built for CUDA".to_owned())
            }
            Self::SharedData if !support::shared_data().is_dir() => {
                Some("needs AMD's sample files in ../shared/data/rocm".to_owned())
            }
            Self::Program(name)
                if !env::split_paths(&env::var_os("PATH")?)
                    .any(|folder| folder.join(name).is_file()) =>
            {
                Some(format!("needs `{name}` on PATH"))
            }
            _ => None,
        }
    }
}

/// Lists a module's tests under their own names.
#[macro_export]
macro_rules! tests {
    ($needs:ident $(($what:expr))?: $($test:ident),+ $(,)?) => {{
        let needs = $crate::Needs::$needs $(($what))?;
        vec![$($crate::trial(concat!(module_path!(), "::", stringify!($test)), needs, $test)),+]
    }};
}

fn trial(path: &str, needs: Needs, test: fn()) -> Trial {
    let name = path.trim_start_matches("integration::");
    let is_put_off = slow::SLOW.contains(&name) && env::var_os("OPTRACE_SLOW_TESTS").is_none();
    Trial::ignorable_test(name, move || {
        if is_put_off {
            return Ok(Completion::ignored_with(
                "is slow: set OPTRACE_SLOW_TESTS=1",
            ));
        }
        let required =
            env::var_os("OPTRACE_REQUIRE_EXTRAS").is_some() && !matches!(needs, Needs::Gpu);
        match needs.missing() {
            Some(reason) if required => Err(reason.into()),
            Some(reason) => Ok(Completion::ignored_with(reason)),
            None => {
                test();
                Ok(Completion::Completed)
            }
        }
    })
}

fn main() -> std::process::ExitCode {
    let modules = [
        analysis::all,
        coverage::all,
        doctor::all,
        fake_rocm::all,
        profile::all,
        python_package::all,
        tutorial::all,
    ];
    let trials: Vec<_> = modules.iter().flat_map(|all| all()).collect();
    for slow in slow::SLOW {
        assert!(
            trials.iter().any(|trial| trial.name() == *slow),
            "there is no test {slow}"
        );
    }
    libtest_mimic::run(&Arguments::from_args(), trials).exit_code()
}
