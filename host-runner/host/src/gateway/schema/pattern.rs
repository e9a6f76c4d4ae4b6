//! What a regular expression can cost. A match cannot be stopped part way, so it is judged before it starts.

/// Steps of a pattern times bytes of text, for a match that never backtracks.
const MAX_LINEAR_WORK: usize = 30_000_000;

/// The same for a pattern with lookaround or backreferences, where each backtrack may repeat the work.
const MAX_BACKTRACKING_WORK: usize = 200_000;

/// A Unicode class compiles to an automaton of its own.
const UNICODE_CLASS_STEPS: usize = 150;

#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Cost {
    /// The size of the pattern with its counted repeats written out.
    pub(super) steps: usize,
    backtracks: bool,
    /// Whether it holds a `*`, a `+` or a counted repeat.
    repeats: bool,
    /// Whether it holds a lookaround that holds a repeat.
    scans: bool,
    /// Whether it holds syntax that dialects read differently, so that its groups may lie elsewhere.
    obscure: bool,
}

impl Cost {
    /// `None` for a pattern that rescans the text on each turn of a loop.
    pub(super) fn of(pattern: &str) -> Option<Self> {
        // The groups around the present one, each with whether the group inside it is a lookaround.
        let mut outer: Vec<(Self, bool)> = Vec::new();
        let (mut group, mut last) = (Self::default(), Self::default());
        let mut rest = pattern;
        while let Some(symbol) = take(&mut rest) {
            if let Some(times) = repetition(symbol, &mut rest) {
                if last.scans {
                    return None;
                }
                last =
                    Self { steps: last.steps.saturating_mul(times).saturating_add(1), repeats: true, ..last };
                continue;
            }
            if symbol == '?' {
                continue;
            }
            group = group.and(last);
            last = match symbol {
                '(' => {
                    let looks = ["?=", "?!", "?<=", "?<!"].iter().any(|opening| rest.starts_with(opening));
                    let named = !looks && (rest.starts_with("?<") || rest.starts_with("?P<"));
                    let plain = named
                        || !rest.starts_with('?')
                        || ["?:", "?i)", "?i:", "?s)", "?m)"].iter().any(|opening| rest.starts_with(opening));
                    outer.push((std::mem::take(&mut group), looks));
                    Self { steps: 1, backtracks: !plain, obscure: !plain && !looks, ..Self::default() }
                }
                ')' => {
                    let (around, looks) = outer.pop().unwrap_or_default();
                    let inner = std::mem::replace(&mut group, around);
                    Self { scans: inner.scans || (looks && inner.repeats), ..inner }
                }
                '[' => class(&mut rest),
                '\\' => escape(&mut rest),
                _ => Self { steps: 1, ..Self::default() },
            };
        }
        let cost = outer.into_iter().fold(group.and(last), |cost, (around, _)| cost.and(around));
        Some(if cost.obscure { cost.at_worst(pattern) } else { cost })
    }

    /// As if every count repeated the whole pattern.
    fn at_worst(self, pattern: &str) -> Self {
        let counts = pattern.split('{').skip(1).filter_map(|mut rest| repetition('{', &mut rest));
        Self {
            steps: counts.fold(self.steps.max(pattern.len()), usize::saturating_mul),
            backtracks: self.backtracks || pattern.contains("(?"),
            ..self
        }
    }

    /// The cost of trying both.
    pub(super) fn and(self, other: Self) -> Self {
        Self {
            steps: self.steps.saturating_add(other.steps),
            backtracks: self.backtracks || other.backtracks,
            repeats: self.repeats || other.repeats,
            scans: self.scans || other.scans,
            obscure: self.obscure || other.obscure,
        }
    }

    /// The longest text, in bytes, that may be tried.
    pub(super) fn max_text(self) -> usize {
        (if self.backtracks { MAX_BACKTRACKING_WORK } else { MAX_LINEAR_WORK }) / self.steps.max(1)
    }
}

fn take(rest: &mut &str) -> Option<char> {
    let mut symbols = rest.chars();
    let first = symbols.next();
    *rest = symbols.as_str();
    first
}

/// How many copies of what precedes it a quantifier compiles to.
fn repetition(symbol: char, rest: &mut &str) -> Option<usize> {
    match symbol {
        '*' | '+' => Some(1),
        '{' => {
            let (counts, after) =
                rest.split_at(rest.find(|symbol: char| !symbol.is_ascii_digit() && !", ".contains(symbol))?);
            *rest = after.strip_prefix('}')?;
            counts.split(',').filter_map(|count| count.trim().parse().ok()).chain([1]).max()
        }
        _ => None,
    }
}

fn escape(rest: &mut &str) -> Cost {
    let symbol = take(rest);
    let steps = if matches!(symbol, Some('p' | 'P')) { UNICODE_CLASS_STEPS } else { 1 };
    if matches!(symbol, Some('p' | 'P' | 'u' | 'x')) && rest.starts_with('{') {
        *rest = rest.split_once('}').unwrap_or_default().1;
    }
    Cost {
        steps,
        backtracks: matches!(
            symbol,
            Some('1'..='9' | 'b' | 'B' | 'g' | 'k' | 'G' | 'K' | 'R' | 'Z' | '<' | '>')
        ),
        ..Cost::default()
    }
}

fn class(rest: &mut &str) -> Cost {
    let (mut steps, mut obscure) = (1, rest.starts_with(']') || rest.starts_with("^]"));
    while let Some(symbol) = take(rest).filter(|&symbol| symbol != ']') {
        obscure |= symbol == '[';
        if symbol == '\\' {
            steps = steps.max(escape(rest).steps);
        }
    }
    Cost { steps, obscure, ..Cost::default() }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn counted_repeats_multiply_and_literal_braces_do_not() {
        let steps = |pattern| Cost::of(pattern).unwrap().steps;
        assert!((10_000..11_000).contains(&steps("(a{100}){1,100}")));
        assert!(steps("(?x)(a{100}) {100}").min(steps("(a{100}[])][](]){100}")) >= 10_000);
        assert!(steps(r"[{9999}]\{9999}\u{9999}") < 20);
        assert_eq!(steps("((a{4000000000}){4000000000}){4000000000}"), usize::MAX);
    }

    #[test]
    fn only_a_scan_inside_a_loop_is_refused() {
        assert!(Cost::of("(?:(?=.*x).)*").is_none());
        assert!(Cost::of(r"^(?=.*\d)((?!foo).)*$").unwrap().backtracks);
        assert!(!Cost::of(r"^(?<year>\d{4})(?:[(?=]x)+$").unwrap().backtracks);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn any_text_has_a_cost_or_is_refused(pattern in r"[\[\](){}\\?=*,9pé]{0,24}") {
            prop_assert!(Cost::of(&pattern).is_none_or(|cost| cost.max_text() <= MAX_LINEAR_WORK));
        }
    }
}
