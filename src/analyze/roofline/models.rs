//! What a label says of the ranges that have it.

use super::formulas::Formulas;
use super::inputs::Inputs;
use super::need::Need;
use super::{passes, products};
use crate::trace::{Label, Tables};

/// Operators run on fake tensors in there.
const COMPILING: [&str; 2] = ["torch.compile.compiling", "torch.compile.recompiling"];
/// It launches its graph once, which no other range promises.
const REPLAY: &str = "CUDAGraph.replay";

#[derive(Clone, Copy)]
pub enum Model {
    None,
    Of(Need),
    Compiling,
    Replay,
}

impl Model {
    pub fn of(label: &Label, tables: &Tables, formulas: &Formulas) -> Self {
        let (marker, it) = (tables.marker(label), &label.details);
        let texts = [it.shapes, it.dtypes, it.strides, it.scalars];
        let texts = texts.map(|text| Some(&*tables.texts[text?]));
        match marker.name() {
            name if COMPILING.contains(&name) => Self::Compiling,
            name if name.ends_with(REPLAY) => Self::Replay,
            name => need(name, texts, formulas).map_or(Self::None, Self::Of),
        }
    }
}

/// `texts` are the call's shapes, dtypes, strides and scalars.
fn need(name: &str, texts: [Option<&str>; 4], formulas: &Formulas) -> Option<Need> {
    let inputs = Inputs::parse(texts)?;
    let built_in = || {
        let name = name.strip_prefix("aten::")?;
        products::need(name, &inputs).or_else(|| passes::need(name, &inputs))
    };
    let need = formulas.need(name, &inputs).or_else(built_in)?;
    let is_sound = |it: f64| (0.0..1e30).contains(&it);
    (is_sound(need.flops) && is_sound(need.bytes)).then_some(need)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// A call is its name, shapes, dtypes, strides and scalars. `f` is float32, `h` bfloat16, and `_` null.
    fn totals(call: &str, formulas: &str) -> Option<(f64, f64)> {
        let (name, rest) = call.split_once(' ').unwrap();
        let rest = rest.replace("[f", "[float32").replace(",f", ",float32");
        let rest = rest.replace("float32alse", "false");
        let rest = rest.replace('h', "bfloat16").replace('_', "null");
        let mut words = rest.split(' ').map(|it| Some(it).filter(|&it| it != "-"));
        let texts = [(); 4].map(|()| words.next().flatten());
        need(name, texts, &Formulas::parse(formulas).unwrap()).map(|it| (it.flops, it.bytes))
    }

    #[test]
    fn each_operand_moves_once() {
        for (call, expected) in [
            ("aten::mm [[2,3],[3,5]] [h,h]", Some((60, 62))),
            (
                "aten::addmm [[5],[2,3],[3,5],_,_] [f,f,f,_,_]",
                Some((60, 144)),
            ),
            ("aten::mv [[2,3],[3]] [f,f]", Some((12, 44))),
            ("aten::mul [[4,1],[8]] [h,f]", Some((32, 168))),
            ("aten::mul [[4],[]] [h,double]", Some((4, 16))),
            ("aten::mul [[4],[4],[4]] [f,f,f]", Some((4, 48))),
            (
                "aten::add_ [[4,8],[4,8],_] [h,f,_] [[8,1],[0,1],_]",
                Some((32, 160)),
            ),
            ("aten::lt [[4],_] [f,_]", Some((4, 20))),
            ("aten::copy_ [[4],[4],_] [h,f,_]", Some((0, 24))),
            ("aten::cat [[[2],[3]],_] [[f,f],_]", Some((0, 40))),
            ("aten::_foreach_mul_ [[[2],[3]],_] [[f,h],_]", Some((5, 28))),
            ("aten::sum [[4,8],_] [f,_]", Some((32, 132))),
            (
                "aten::sum [[4,8],_,_,_] [f,_,_,_] - [_,[-1],true,_]",
                Some((32, 144)),
            ),
            (
                "aten::_scaled_dot_product_flash_attention [[1,2,4,8],[1,1,4,8],[1,1,4,8],_,_] [h,h,h,_,_] - [_,_,_,_,true]",
                Some((640, 384)),
            ),
            // Without its scalars, with a sparse input, and composite.
            ("aten::sum [[4,8],_,_,_] [f,_,_,_]", None),
            (
                "aten::convolution [[1,1,4],[1,1,2],_,_,_,_,_,_,_] [f,f,_,_,_,_,_,_,_]",
                None,
            ),
            ("aten::mm [[2,3],[3,5]] [f,f] [_,[5,1]]", None),
            ("aten::linear [[2,3],[5,3],_] [f,f,_]", None),
            // As torch.profiler writes them.
            ("aten::relu [[4]] [c10::Half]", Some((4, 16))),
            ("aten::_foreach_mul_ [[[2]],[]] [TensorList,Scalar]", None),
        ] {
            let expected = expected.map(|(flops, bytes)| (f64::from(flops), f64::from(bytes)));
            assert_eq!(totals(call, ""), expected, "{call}");
        }
    }

    #[test]
    fn a_result_has_the_type_and_the_size_that_torch_gives_it() {
        for (call, written) in [
            ("aten::where [[8],[],[]] [bool,f,f]", 8 * 4),
            ("aten::mul [[8],[]] [bool,double]", 8 * 4),
            ("aten::mul [[8],[]] [bool,h]", 8 * 2),
            ("aten::add [[8],[],_] [bool,long,_]", 8 * 8),
            ("aten::div [[8],[]] [uint8,long]", 8 * 4),
            ("aten::div [[8],[],_] [uint8,long,_]", 8),
            ("aten::neg [[4],[4]] [h,f]", 4 * 4),
            ("aten::cumsum [[8],_,_] [bool,_,_]", 8 * 8),
            ("aten::cat [[[2],[1]],_] [[h,f],_]", 3 * 4),
            ("aten::argmax [[4,2],_,_] [uint8,_,_] - [_,1,true]", 4 * 8),
            ("aten::max [[4,2],_,_] [uint8,_,_] - [_,1,true]", 4 * 9),
            (
                "aten::sum [[4,2],_,_,_] [bool,_,_,_] - [_,[1],true,_]",
                4 * 8,
            ),
            ("aten::_softmax [[4],_,_] [h,_,_] - [_,0,true]", 4 * 4),
            (
                "aten::avg_pool2d [[2,2,2],_,_,_,_] [uint8,_,_,_,_] - [_,[2],[1],[0],false]",
                2,
            ),
            (
                "aten::avg_pool2d [[1,1,8],_,_,_,_] [uint8,_,_,_,_] - [_,[1,3],[],[0],true]",
                3,
            ),
            (
                "aten::max_pool2d_with_indices [[1,1,8],_,_,_,_,_] [uint8,_,_,_,_,_] - [_,[1,3],[2],[0,1],[1,2],false]",
                3 * 9,
            ),
        ] {
            let read = 8;
            assert_eq!(
                totals(call, "").unwrap().1,
                f64::from(read + written),
                "{call}"
            );
        }
        assert_eq!(totals("aten::_foreach_pow [_,[[2]]] [_,[f]]", ""), None);
    }

    #[test]
    fn a_large_batch_norm_in_training_reads_its_input_twice() {
        let passes = |rows: u32, trains| {
            let inputs =
                format!("[[{rows},1],_,_,_,_,_,_,_] [f,_,_,_,_,_,_,_] - [_,_,_,_,_,{trains}]");
            let bytes = totals(&format!("aten::native_batch_norm {inputs}"), "")
                .unwrap()
                .1;
            bytes / f64::from(4 * rows)
        };
        let found =
            [(1 << 25, true), (1 << 25, false), (1 << 20, true)].map(|it| passes(it.0, it.1));
        assert_eq!(found, [3.0, 2.0, 2.0]);
    }

    #[test]
    fn only_flash_attention_lets_the_last_query_see_all_keys() {
        let pairs = |name, rest| {
            let shapes = "[[1,2,1],[1,5,1],[1,5,1],_,_,_,_] [h,h,h,_,_,_,_] -";
            let call =
                format!("aten::_scaled_dot_product_{name}_attention {shapes} [_,_,_,_,{rest}]");
            totals(&call, "").unwrap().0 / 4.0
        };
        assert_eq!(pairs("flash", "true"), 4.0 + 5.0);
        assert_eq!(pairs("efficient", "_,_,true"), 1.0 + 2.0);
    }

    #[test]
    fn a_users_formula_reads_the_inputs() {
        let formulas = r#""my::op" = { flops = "scalar(1) * size(0, -1)", bytes = "2 * bytes(0) + elements(0)" }"#;
        assert_eq!(
            totals("my::op [[2,3],_] [f,_] - [_,7]", formulas),
            Some((21.0, 54.0))
        );
        assert_eq!(totals("my::op [[2,3],_] [f,_]", formulas), None);
        for (old, new, cause) in [
            ("size(0, -1)", "side(0)", "`side` is none of"),
            ("2 *", "* *", "no arithmetic expression"),
            ("my::", "", "no namespace"),
            ("bytes =", "byte =", "unknown field"),
        ] {
            let error = Formulas::parse(&formulas.replace(old, new)).unwrap_err();
            assert!(format!("{error:#}").contains(cause), "{error:#}");
        }
    }

    proptest! {
        #[test]
        fn no_text_makes_it_panic(
            name in "aten::(mm|convolution|convolution_backward|sum|add|cat|avg_pool2d|index_select|_scaled_dot_product_flash_attention)",
            lists in prop::array::uniform3(r"\[((\[(-?[0-9]{1,19},){0,4}[0-9]\]|null|true|\[\]|\[|é),){0,11}0\]"),
        ) {
            let dtypes = format!("[{}null]", "float32,".repeat(lists[0].matches("],").count()));
            let texts = [&lists[0], &dtypes, &lists[1], &lists[2]].map(|it| Some(&**it));
            let need = need(&name, texts, &Formulas::default());
            prop_assert!(need.is_none_or(|it| it.flops >= 0.0 && it.bytes >= 0.0));
        }
    }
}
