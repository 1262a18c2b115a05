//! `--report-html`: one page that needs no other file. The template escapes every name.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use askama::Template;

use super::account::Account;
use super::{Report, families};
use crate::model::{CaseResult, Failure, Tone};

#[derive(Template)]
#[template(path = "coverage_report.html")]
struct Page<'a> {
    report: &'a Report,
    overloads: Account,
    families: Vec<(&'static str, Account)>,
    categories: BTreeSet<String>,
    rows: Vec<Row<'a>>,
}

struct Row<'a> {
    case: &'a CaseResult,
    /// The status, or `WAIVED`.
    status: String,
    family: &'static str,
    category: String,
    /// A failure's lines after the first, each with its style.
    lines: Vec<(&'static str, String)>,
}

pub fn render(report: &Report) -> String {
    let cases = &report.outcome.cases;
    let family_of: HashMap<_, _> = cases
        .iter()
        .map(|case| (&case.name, families::of(case).name))
        .collect();
    let names: BTreeSet<_> = family_of.values().copied().collect();
    let account = |name| {
        (
            name,
            Account::of(report, |case| family_of[&case.name] == name),
        )
    };
    let mut families: Vec<_> = names.into_iter().map(account).collect();
    families.sort_by_key(|(_, account)| Reverse(account.discovered));

    let mut rows: Vec<_> = cases
        .iter()
        .map(|case| row(report, case, family_of[&case.name]))
        .collect();
    rows.sort_by_key(|row| (row.status != "FAIL", row.status != "WAIVED"));
    let categories = cases
        .iter()
        .filter_map(|case| Some(case.skip_category()?.name()))
        .collect();
    let page = Page {
        report,
        overloads: Account::of_overloads(report),
        families,
        categories,
        rows,
    };
    page.render().expect("writing to a string cannot fail")
}

fn row<'a>(report: &Report, case: &'a CaseResult, family: &'static str) -> Row<'a> {
    let style = |tone| match tone {
        Tone::Plain => "",
        Tone::Expected => "lacking",
        Tone::Got => "extra",
    };
    let is_of_a_variant = matches!(case.verdict.failures(), [Failure::Variant { .. }, ..]);
    let in_the_headline = 1 + usize::from(is_of_a_variant);
    let details = report.failure_lines(case).into_iter().skip(in_the_headline);
    Row {
        case,
        status: report
            .waiver(case)
            .map_or(case.status().name(), |_| "WAIVED".to_owned()),
        family,
        category: case
            .skip_category()
            .map(|category| category.name())
            .unwrap_or_default(),
        lines: details.map(|(tone, line)| (style(tone), line)).collect(),
    }
}
