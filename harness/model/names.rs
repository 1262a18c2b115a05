//! The names of operators' cases, and help with a mistyped name.

pub const OPERATOR_PREFIX: &str = "torch.ops.";
pub const ATEN_PREFIX: &str = "torch.ops.aten.";
/// Comes before the label of a further case of one overload.
pub const LABEL: char = '@';
const SUGGESTIONS: usize = 3;

/// What the case `torch.ops.NAMESPACE.OPERATOR[.OVERLOAD][@LABEL]` calls.
pub struct Called<'a> {
    pub namespace: &'a str,
    pub operator: &'a str,
    pub overload: &'a str,
}

impl<'a> Called<'a> {
    pub fn by(case: &'a str) -> Option<Self> {
        let name = without_label(super::without_variant(case)).strip_prefix(OPERATOR_PREFIX)?;
        let (namespace, name) = name.split_once('.')?;
        let (operator, overload) = name.split_once('.').unwrap_or((name, "default"));
        Some(Self {
            namespace,
            operator,
            overload,
        })
    }

    /// The name that profilers give it.
    pub fn range(&self) -> String {
        format!("{}::{}", self.namespace, self.operator)
    }
}

pub fn without_label(case: &str) -> &str {
    case.split_once(LABEL).map_or(case, |(name, _)| name)
}

/// An ATen case's operator, without its overload.
pub fn operator_of(case: &str) -> Option<&str> {
    let called = Called::by(case).filter(|it| it.namespace == "aten");
    Some(called?.operator)
}

/// `The nearest are a, b, c`. A name is as near as the nearest run of its dotted parts.
pub fn nearest(typed: &str, names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let typed = typed.to_lowercase().replace("::", ".");
    let width = typed.split('.').count();
    let ranked = |name: &str| {
        let lower = name.to_lowercase();
        let parts: Vec<_> = lower.split('.').collect();
        let runs = parts.windows(width).map(|run| run.join("."));
        let distances = runs
            .chain([lower.clone()])
            .map(|run| strsim::osa_distance(&typed, &run));
        (distances.min(), name.len(), name.to_owned())
    };
    let mut names: Vec<_> = names.into_iter().map(|it| ranked(it.as_ref())).collect();
    names.sort();
    names.dedup();
    let best: Vec<_> = names.iter().take(SUGGESTIONS).map(|it| &*it.2).collect();
    format!("The nearest names are {}", best.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_tells_its_operator_and_overload() {
        for (case, range, overload, aten) in [
            (
                "torch.ops.aten.add.Tensor@wide",
                "aten::add",
                "Tensor",
                Some("add"),
            ),
            ("torch.ops.my.scatter", "my::scatter", "default", None),
        ] {
            let called = Called::by(case).unwrap();
            assert_eq!(
                (&*called.range(), called.overload, operator_of(case)),
                (range, overload, aten)
            );
        }
    }

    #[test]
    fn the_nearest_name_comes_first() {
        let names = [
            "torch.ops.aten.addmm",
            "torch.ops.aten.mm",
            "nn.Module.Linear.__call__",
        ];
        for (typed, index) in [("adddmm", 0), ("aten::nm", 1), ("lienar", 2)] {
            assert!(nearest(typed, names).contains(&format!("are {},", names[index])));
        }
    }
}
