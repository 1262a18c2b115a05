//! The spellings of a kernel's name.

use std::borrow::Cow;

/// Demangled, and without the ending that AMD's symbols have.
pub fn readable(name: &str) -> Cow<'_, str> {
    let bare = name
        .strip_suffix(" [clone .kd]")
        .or_else(|| name.strip_suffix(".kd"));
    let bare = bare.unwrap_or(name);
    let demangled = || cpp_demangle::Symbol::new(bare).ok()?.demangle().ok();
    // Short plain names are also the manglings of types: `f` is `float`.
    match bare.starts_with("_Z").then(demangled) {
        Some(Some(demangled)) => demangled.into(),
        _ => bare.into(),
    }
}

/// The same for one kernel, whichever tool wrote its name. Demanglers differ in their spaces.
pub fn comparable(name: &str) -> String {
    readable(name).replace(' ', "")
}

/// Drops the return type, namespaces, template arguments and parameters.
pub fn short(name: &str) -> String {
    let name = readable(name).replace("(anonymous namespace)::", "");
    // CUTLASS runs every kernel through one template, whose argument tells them apart.
    let wrapped =
        ["void cutlass::Kernel<", "void cutlass::Kernel2<"].map(|start| name.strip_prefix(start));
    let mut depth = 0_usize;
    let mut outer = String::new();
    for character in wrapped[0].or(wrapped[1]).unwrap_or(&name).chars() {
        match character {
            '<' => depth += 1,
            '>' => depth = depth.saturating_sub(1),
            '(' if depth == 0 => break,
            _ if depth == 0 => outer.push(character),
            _ => {}
        }
    }
    let last = outer.rsplit([' ', ':']).find(|part| !part.is_empty());
    last.unwrap_or(&name).to_owned()
}

/// The short name, cut to fit a line: Tensile's run to hundreds of characters.
pub fn brief(name: &str) -> String {
    const MOST_CHARACTERS: usize = 64;
    let short = short(name);
    match short.char_indices().nth(MOST_CHARACTERS) {
        Some((end, _)) => format!("{}...", &short[..end]),
        None => short,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_cut_to_the_function() {
        for (whole, cut) in [
            (
                "void at::native::(anonymous namespace)::softmax<float, 2>(float*)",
                "softmax",
            ),
            (
                "std::enable_if<!(false), void>::type internal::gemvx::kernel<int>(int)",
                "kernel",
            ),
            (
                "void cutlass::Kernel2<cutlass_80_sgemm>(cutlass_80_sgemm::Params)",
                "cutlass_80_sgemm",
            ),
            ("_Z4gemmPf.kd", "gemm"),
            ("triton_poi_fused_add_0", "triton_poi_fused_add_0"),
            ("<odd>", "<odd>"),
        ] {
            assert_eq!(short(whole), cut);
        }
    }

    #[test]
    fn every_tools_spelling_compares_equal() {
        for name in [
            "_Z4gemmPfi.kd",
            "gemm(float*, int) [clone .kd]",
            "gemm(float *, int)",
        ] {
            assert_eq!(comparable(name), "gemm(float*,int)");
        }
        assert_eq!(comparable("f.kd"), "f");
    }
}
