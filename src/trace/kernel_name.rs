//! The spellings of a kernel's name.

use std::borrow::Cow;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use foldhash::HashMap;
use regex::Regex;

pub const MOST_CHARACTERS: usize = 64;

/// An identifier, with the `::` after it if it is a namespace.
static WORD: LazyLock<Regex> = LazyLock::new(|| regex(r"\b[A-Za-z_]\w*(::)?"));
/// Casts of constants, types of indices and pointers, and the parameters of all but lambdas.
static PLUMBING: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"\([\w: ]+\)-?\d+|unsigned int|char ?\*|\((const )?(at|c10)::(Tensor|Scalar)[^()]*\)")
});
static TYPE: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        "^(bool|char|short|int|long|float|double|complex|Half|BFloat16|Float8\\w*|_Float16|\
         (__nv_|__hip_|__)?(half|bfloat16|fp8\\w*)(_t)?)$",
    )
});
/// Keywords, and the templates in which ATen wraps every functor.
static WRAPPER: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        "^(void|const|signed|unsigned|true|false|operator|lambda|instance|decltype|nullptr|T\\d*|\
         gpu_(index_)?kernel\\w*|([AB]Unary|Binary)Functor|ReduceOp|func_wrapper_t|[Aa]rray|OpaqueType|\
         \\w*(OffsetCalculator|Metadata)|(Load|Store)With\\w*|cublas\\w*|TensorIterator\\w*|\
         \\w*Policy\\d*|_cuda_scatter_\\w*)$",
    )
});

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a valid pattern")
}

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

/// Drops the return type, namespaces, template arguments and parameters, as rocprofv3 does.
pub fn function(name: &str) -> String {
    Parts::of(name).function
}

/// The function, with the functors and the type that it was made for: `reduce_kernel<MeanOps, float>`.
pub fn short(name: &str) -> String {
    with_functors(name, 2)
}

fn with_functors(name: &str, most: usize) -> String {
    let parts = Parts::of(name);
    let arguments = PLUMBING.replace_all(&parts.arguments, " ");
    let (mut functors, mut kind) = (Vec::new(), None);
    for word in WORD.find_iter(&arguments).map(|word| word.as_str()) {
        if TYPE.is_match(word) {
            kind = kind.or(Some(word.trim_start_matches('_')));
        } else if !word.ends_with("::") && !WRAPPER.is_match(word) {
            let endings = ["_impl", "_cuda", "_kernel", "_cuda"].iter();
            let word = endings.fold(word, |word, end| word.strip_suffix(end).unwrap_or(word));
            if functors.len() < most && !functors.contains(&word) {
                functors.push(word);
            }
        }
    }
    functors.extend(kind);
    let function = match parts.namespace {
        Some(namespace) if parts.function == "kernel" => format!("{namespace}::kernel"),
        _ => parts.function,
    };
    if functors.is_empty() {
        function
    } else {
        format!("{function}<{}>", functors.join(", "))
    }
}

/// The short name, cut to fit a line: Tensile's run to hundreds of characters.
pub fn brief(name: &str) -> String {
    let fits = |form: &String| form.chars().count() <= MOST_CHARACTERS;
    cut(Some(short(name))
        .filter(fits)
        .unwrap_or_else(|| with_functors(name, 1)))
}

/// A brief name for each of `names`, no two of which are alike.
pub fn distinct<'a>(names: impl IntoIterator<Item = &'a str>) -> HashMap<&'a str, String> {
    told_apart(names.into_iter().map(|name| (name, brief(name))))
}

pub fn cut(text: String) -> String {
    match text.char_indices().nth(MOST_CHARACTERS) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text,
    }
}

/// Takes names with their short forms. Forms that are alike get, in brackets, the first words in which
/// their names differ.
pub fn told_apart<'a>(forms: impl Iterator<Item = (&'a str, String)>) -> HashMap<&'a str, String> {
    let mut alike: BTreeMap<String, BTreeSet<&str>> = BTreeMap::new();
    for (name, form) in forms {
        alike.entry(form).or_default().insert(name);
    }
    let mut told = HashMap::default();
    for (form, names) in alike {
        let is_alone = names.len() == 1;
        let spelled: Vec<_> = names.iter().map(|name| readable(name)).collect();
        let words = spelled.iter().filter(|_| !is_alone).map(|name| {
            let words = name.split(|character: char| !character.is_alphanumeric());
            words.filter(|word| !word.is_empty()).collect()
        });
        let words: Vec<Vec<&str>> = words.collect();
        let mut marks = vec![Vec::new(); names.len()];
        mark(&words, (0..words.len()).collect(), &mut marks);
        for (name, marks) in names.into_iter().zip(marks) {
            let marks = (!is_alone).then(|| format!(" [{}]", marks.join(" ")));
            told.insert(name, form.clone() + &marks.unwrap_or_default());
        }
    }
    told
}

/// Gives each of `group` the first of its `words` that not all share, until they differ or get numbers.
fn mark(words: &[Vec<&str>], group: Vec<usize>, marks: &mut [Vec<String>]) {
    const MOST_MARKS: usize = 3;
    const LONGEST_MARK: usize = 20;
    let [first, _, ..] = group[..] else { return };
    let differ = |&at: &usize| (group.iter()).any(|&it| words[it].get(at) != words[first].get(at));
    let place = (0..=words[first].len()).find(differ);
    let Some(place) = place.filter(|_| marks[first].len() < MOST_MARKS) else {
        for (&index, number) in group.iter().zip(1..) {
            marks[index].push(format!("#{number}"));
        }
        return;
    };
    let mut parts: BTreeMap<String, Vec<usize>> = BTreeMap::new();
    for index in group {
        let word = words[index].get(place).unwrap_or(&"-");
        let word: String = word.chars().take(LONGEST_MARK).collect();
        marks[index].push(word.clone());
        parts.entry(word).or_default().push(index);
    }
    (parts.into_values()).for_each(|part| mark(words, part, marks));
}

/// Of a name without its return type and its parameters.
struct Parts {
    /// The innermost.
    namespace: Option<String>,
    function: String,
    /// Of its template.
    arguments: String,
}

impl Parts {
    fn of(name: &str) -> Self {
        let name = readable(name).replace("(anonymous namespace)::", "");
        let name = name.replace("<unnamed>::", "");
        // CUTLASS runs every kernel through one template, whose argument tells them apart.
        let wrapped = ["void cutlass::Kernel<", "void cutlass::Kernel2<"];
        let wrapped = wrapped.iter().find_map(|start| name.strip_prefix(start));
        let (mut depth, mut outer, mut arguments) = (0_usize, String::new(), String::new());
        for character in wrapped.unwrap_or(&name).chars() {
            match character {
                '<' if depth == 0 => (depth, arguments) = (1, String::new()),
                '>' if depth <= 1 => depth = 0,
                '(' if depth == 0 => break,
                _ if depth == 0 => outer.push(character),
                _ => {
                    depth = depth + usize::from(character == '<') - usize::from(character == '>');
                    arguments.push(character);
                }
            }
        }
        let mut pieces = outer.rsplit([' ', ':']).filter(|piece| !piece.is_empty());
        let function = pieces.next();
        Self {
            namespace: pieces.next().filter(|&it| it != "void").map(str::to_owned),
            arguments: function.map_or(String::new(), |_| arguments),
            function: function.unwrap_or(&name).to_owned(),
        }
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
            assert_eq!(function(whole), cut);
        }
    }

    #[test]
    fn short_names_keep_the_functor_and_the_type() {
        for (whole, cut) in [
            (
                "void at::native::vectorized_elementwise_kernel<4, at::native::AUnaryFunctor<c10::Half, \
                 c10::Half, c10::Half, at::native::binary_internal::MulFunctor<float> >, \
                 std::array<char*, 2ul> >(int, std::array<char*, 2ul>)",
                "vectorized_elementwise_kernel<MulFunctor, Half>",
            ),
            (
                "void at::native::elementwise_kernel<(int)128, (int)2, void at::native::gpu_kernel_impl_nocast<\
                 at::native::sin_kernel_cuda(at::TensorIteratorBase &)::[lambda() (instance 3)]::operator ()() \
                 const::[lambda(double) (instance 1)]>(at::TensorIteratorBase &, const T1 &)::\
                 [lambda(int) (instance 1)]>(int, T3)",
                "elementwise_kernel<sin, double>",
            ),
            (
                "std::enable_if<!(false), void>::type internal::gemvx::kernel<float>(int)",
                "gemvx::kernel<float>",
            ),
            ("void at::gemm<4>(float*, int)", "gemm"),
            (
                "nvjet_tst_128x256_64x4_2x1_v_bz_TNT",
                "nvjet_tst_128x256_64x4_2x1_v_bz_TNT",
            ),
        ] {
            assert_eq!(short(whole), cut);
        }
    }

    #[test]
    fn names_that_look_alike_are_told_apart() {
        let long = format!("triton_per_fused{}", "_add".repeat(20));
        let (first, second) = (format!("{long}_7"), format!("{long}_12"));
        let names = [
            "k<4, 1>(int)",
            "k<4, 2>(int)",
            "k<8, 1>(int)",
            "f(int*)",
            "f(int&)",
            "g",
        ];
        let told = distinct(names.into_iter().chain([&*first, &*second]));
        assert_eq!(
            names.map(|name| &*told[name]),
            ["k [4 1]", "k [4 2]", "k [8]", "f [#2]", "f [#1]", "g"]
        );
        assert_eq!(told[&*second], format!("{}... [12]", &long[..64]));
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
