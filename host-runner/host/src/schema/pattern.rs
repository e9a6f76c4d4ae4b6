//! What a regular expression can cost. A match cannot be stopped part way, so it is judged before it starts.

use std::collections::HashMap;

use fancy_regex::{Assertion, Expr};

use crate::text::brief;

const MAX_PATTERNS: usize = 200;
const MAX_STEPS: usize = 100_000;

/// Bytes that may be read again in translating a schema's patterns.
const MAX_REREAD_BYTES: usize = 4 << 20;

/// Steps of a pattern times bytes of text, for a match that never backtracks.
const MAX_LINEAR_WORK: usize = 30_000_000;

/// The same for a pattern with lookaround or backreferences, where each backtrack may repeat the work.
const MAX_BACKTRACKING_WORK: usize = 200_000;

/// A Unicode class compiles to an automaton of its own.
const UNICODE_CLASS_STEPS: usize = 150;

/// The patterns of one schema, which share the limits.
#[derive(Default)]
pub(super) struct Patterns<'a> {
    costs: HashMap<&'a str, Cost>,
    steps: usize,
    reread_bytes: usize,
}

impl<'a> Patterns<'a> {
    /// Gives the longest text that all of `patterns` may be tried on. The error says why one is unusable.
    pub(super) fn admit(&mut self, patterns: impl IntoIterator<Item = &'a String>) -> Result<usize, String> {
        let mut together = Cost::default();
        for pattern in patterns {
            together = together.and(self.cost(pattern)?);
        }
        Ok(together.max_text())
    }

    fn cost(&mut self, pattern: &'a str) -> Result<Cost, String> {
        if let Some(&cost) = self.costs.get(pattern) {
            return Ok(cost);
        }
        if self.costs.len() == MAX_PATTERNS {
            return Err(format!("it has more than {MAX_PATTERNS} different patterns"));
        }
        let refusal = |why: &str| format!("it has a pattern that {why}: {:?}", brief(pattern));
        self.reread_bytes = self.reread_bytes.saturating_add(reread_bytes(pattern));
        if self.reread_bytes > MAX_REREAD_BYTES {
            return Err(refusal("costs too much to read"));
        }
        let tree = parse(pattern).map_err(|fault| refusal(&format!("is invalid ({})", brief(&fault))))?;
        let cost = Cost::of(&tree)
            .filter(|cost| cost.steps <= MAX_STEPS - self.steps)
            .ok_or_else(|| refusal("costs too much to match"))?;
        self.steps += cost.steps;
        self.costs.insert(pattern, cost);
        Ok(cost)
    }
}

/// At most what translation reads again. It starts over after each `\cA`, `\0` or `[\b]`, and compares each
/// group's name, and each reference to one, with all the others.
fn reread_bytes(pattern: &str) -> usize {
    let count = |text: &str, sign| text.matches(sign).count();
    let from_first_class = pattern.split_once('[').unwrap_or_default().1;
    let anywhere: usize = [r"\c", r"\0", r"\k", "(?<"].into_iter().map(|sign| count(pattern, sign)).sum();
    pattern.len().saturating_mul(anywhere + count(from_first_class, r"\b"))
}

/// The tree of what the validator compiles, which is its translation of the pattern from ECMAScript. The
/// parser refuses deep nesting, so a walk of the tree may recurse.
fn parse(pattern: &str) -> Result<Expr, String> {
    const FOREIGN: &str = "not ECMAScript's syntax";
    let translated = jsonschema_regex::to_rust_regex(pattern).map_err(|()| FOREIGN)?;
    let tree = Expr::parse_tree(&translated).map_err(|error| match error {
        // A position in the translation would mean nothing to the pattern's author.
        fancy_regex::Error::ParseError(_, fault) => fault.to_string(),
        other => other.to_string(),
    })?;
    // These get through after a lookaround, and cost far more than their size: a call compiles to a copy of
    // its group, recursively, and an absent operator hides a loop.
    if tree.expr.has_descendant_or_self(|part| matches!(part, Expr::SubroutineCall(_) | Expr::Absent(_))) {
        return Err(FOREIGN.to_owned());
    }
    Ok(tree.expr)
}

#[derive(Debug, Default, Clone, Copy)]
struct Cost {
    /// The size of the pattern with its counted repeats written out.
    steps: usize,
    backtracks: bool,
    /// Whether it holds a `*`, a `+` or a counted repeat.
    repeats: bool,
    /// Whether it holds a lookaround that holds a repeat.
    scans: bool,
}

impl Cost {
    /// `None` for a pattern that rescans the text on each turn of a loop.
    fn of(tree: &Expr) -> Option<Self> {
        let inner =
            tree.children_iter().try_fold(Self::default(), |sum, part| Some(sum.and(Self::of(part)?)))?;
        let linear = |steps| inner.and(Self { steps, ..Self::default() });
        let backtracking = |steps| Self { backtracks: true, ..linear(steps) };
        Some(match *tree {
            Expr::Repeat { hi: 0 | 1, .. } | Expr::Concat(_) | Expr::Empty => inner,
            Expr::Repeat { .. } if inner.scans => return None,
            Expr::Repeat { lo, hi, .. } => {
                let copies = if hi == usize::MAX { lo.max(1) } else { hi };
                Self {
                    steps: inner.steps.max(1).saturating_mul(copies).saturating_add(1),
                    repeats: true,
                    ..inner
                }
            }
            Expr::Alt(ref choices) => linear(choices.len().saturating_sub(1)),
            Expr::Literal { ref val, .. } => linear(val.chars().count()),
            Expr::Delegate { inner: ref class, .. } if is_unicode(class) => linear(UNICODE_CLASS_STEPS),
            Expr::Delegate { .. }
            | Expr::Any { .. }
            | Expr::Group(_)
            | Expr::Assertion(
                Assertion::StartText
                | Assertion::EndText
                | Assertion::StartLine { .. }
                | Assertion::EndLine { .. },
            ) => linear(1),
            Expr::LookAround(..) => Self { scans: inner.repeats, ..backtracking(1) },
            // A backreference is translated into a condition around one, and is still one step.
            Expr::Conditional { .. } => {
                Self { steps: inner.steps.saturating_sub(1).max(1), ..backtracking(0) }
            }
            _ => backtracking(1),
        })
    }

    /// The cost of trying both.
    fn and(self, other: Self) -> Self {
        Self {
            steps: self.steps.saturating_add(other.steps),
            backtracks: self.backtracks || other.backtracks,
            repeats: self.repeats || other.repeats,
            scans: self.scans || other.scans,
        }
    }

    /// The longest text, in bytes, that may be tried.
    fn max_text(self) -> usize {
        (if self.backtracks { MAX_BACKTRACKING_WORK } else { MAX_LINEAR_WORK }) / self.steps.max(1)
    }
}

/// Translation spells `\w` out in ASCII, so one that is left has its Unicode meaning.
fn is_unicode(class: &str) -> bool {
    class.split(r"\\").any(|part| [r"\p", r"\P", r"\w", r"\W"].iter().any(|escape| part.contains(escape)))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn cost(pattern: &str) -> Option<Cost> {
        Cost::of(&parse(pattern).unwrap())
    }

    fn steps(pattern: &str) -> usize {
        cost(pattern).unwrap().steps
    }

    #[test]
    fn counted_repeats_multiply_and_literal_braces_do_not() {
        assert!((10_000..11_000).contains(&steps("(a{100}){1,100}")));
        assert!(steps("(?x)(a{100}) {100}") >= 10_000);
        assert!(steps(r"[{9999}]\{9999}\u{9999}") < 20);
        assert_eq!(steps("((a{4000000000}){4000000000}){4000000000}"), usize::MAX);
    }

    #[test]
    fn steps_are_those_of_the_pattern_as_ecmascript_reads_it() {
        // `[]` is a whole class, so the second count repeats only `(])`.
        assert_eq!(steps("(a{100}[])][](]){100}"), steps("(a{100}x)xx(x){100}"));
        for symbol in [r"\cA", "[^]", r"\s", r"\w", ".", r"[\\p]", r"\u0041", "é"] {
            assert_eq!(steps(symbol), 1, "{symbol}");
        }
        for class in [r"\p{L}", r"[^a\P{Lu}]", r"[\\\p{L}]"] {
            assert_eq!(steps(class), UNICODE_CLASS_STEPS, "{class}");
        }
        assert_eq!(steps(r"(?<x>a)\k<x>\1"), steps("(a)bc"));
    }

    #[test]
    fn only_a_scan_inside_a_loop_is_refused() {
        assert!(cost("(?:(?=.*x).)*").is_none());
        assert!(cost(r"^(?=.*\d)((?!foo).)*$").unwrap().backtracks);
        assert!(!cost(r"^(?<year>\d{4})(?:[(?=]x)+$").unwrap().backtracks);
        assert!(cost("(?:(?=.*x).)?").is_some());
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_text_has_a_cost_or_is_refused(pattern in r"[\[\](){}\\?=*,9pé]{0,24}") {
            let admitted = Patterns::default().admit([&pattern]).ok();
            prop_assert!(admitted.is_none_or(|max_text| max_text <= MAX_LINEAR_WORK));
        }
    }
}
