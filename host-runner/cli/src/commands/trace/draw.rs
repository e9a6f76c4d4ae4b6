//! A timeline as lines of text. All that comes from the recording passes `fit`, which makes it safe to print.

use console::{Alignment, Color, Style, measure_text_width, pad_str, style, truncate_str};
use islet_host::journal::timeline::{self, Call, Ending, Row, Timeline};
use jiff::Timestamp;

use crate::terminal;

/// One for each capability, in the order of their labels.
const COLOURS: [Color; 4] = [Color::Magenta, Color::Cyan, Color::Green, Color::Blue];
const MIN_KIND_WIDTH: usize = 4;
const TIME_WIDTH: usize = 6;
const MAX_LABEL_WIDTH: usize = 60;
const MIN_BAR_WIDTH: usize = 6;
/// The least distance between two labels of the axis.
const TICK_WIDTH: usize = 9;
const MAX_MESSAGE_LINES: usize = 4;

struct Layout {
    width: usize,
    id: usize,
    kind: usize,
    label: usize,
    bar: usize,
    /// The microseconds that the bar's column spans.
    length: u64,
}

pub fn draw(timeline: &Timeline, width: usize) -> String {
    let layout = Layout::new(timeline, width);
    let started = Timestamp::from_microsecond(timeline.started)
        .map(|time| time.strftime("%F %T UTC").to_string())
        .unwrap_or_default();
    let mut lines = vec![format!("{}  {}", style(fit(&timeline.agent, width)).bold(), style(started).dim())];
    let parent = timeline.parent.as_ref().map(|parent| format!("call {} of {}", parent.call, parent.run));
    lines.extend(layout.field("parent", &parent.unwrap_or_default()));
    lines.extend(layout.field("prompt", &timeline.prompt));
    lines.extend(layout.field("model", &timeline.models.join(", ")));
    if !timeline.rows.is_empty() {
        lines.extend([String::new(), layout.axis()]);
    }
    for row in &timeline.rows {
        match row {
            Row::Call(call) => lines.extend(layout.call(call)),
            Row::Events { kind, text, times } => lines.push(layout.events(kind, text, times)),
        }
    }
    lines.push(String::new());
    lines.extend(layout.summary(timeline));
    lines.iter().map(|line| within(line.trim_end(), width) + "\n").collect()
}

impl Layout {
    fn new(timeline: &Timeline, width: usize) -> Self {
        let (mut id, mut kind, mut label, mut note) = (1, MIN_KIND_WIDTH, 0, 0);
        for row in &timeline.rows {
            let text = match row {
                Row::Call(call) => {
                    id = id.max(call.id.to_string().len());
                    kind = kind.max(call.capability.len());
                    note = note.max(measure_text_width(note_of(&call.ending).0));
                    &call.label
                }
                Row::Events { text, .. } => text,
            };
            label = label.max(measure_text_width(&fit(text, MAX_LABEL_WIDTH)));
        }
        let gaps = 7;
        let free = width.saturating_sub(id + kind + TIME_WIDTH + note + gaps);
        let label = label.min((free / 2).max(MIN_BAR_WIDTH));
        let bar = free.saturating_sub(label).max(MIN_BAR_WIDTH);
        Self { width, id, kind, label, bar, length: timeline.length.max(1) }
    }

    fn cell(&self, at: u64) -> usize {
        ((at as f64 / self.length as f64 * self.bar as f64) as usize).min(self.bar - 1)
    }

    /// The columns to the left of the bar.
    fn head(&self, id: &str, kind: &str, label: &str, look: &Style) -> String {
        let label = pad_str(&fit(label, self.label), self.label, Alignment::Left, None).into_owned();
        let label = if id.is_empty() { style(label).dim() } else { style(label) };
        let id = format!("{id:>0$}", self.id);
        format!("{} {} {label}  ", style(id).dim(), look.apply_to(format!("{kind:0$}", self.kind)))
    }

    /// Ticks at round times: 1, 2 or 5 times a power of ten.
    fn axis(&self) -> String {
        let least = (self.length / self.bar as u64).saturating_mul(TICK_WIDTH as u64);
        let steps = (0..19).flat_map(|power| [1, 2, 5].map(|factor| factor * 10_u64.pow(power)));
        let step = steps.into_iter().find(|step| *step >= least).unwrap_or(u64::MAX);
        let mut axis = String::new();
        for at in (0..=self.length / step).map(|tick| tick * step) {
            let label = format!("╷{}", if at == 0 { "0".to_owned() } else { duration(at) });
            let (cell, used) = (self.cell(at), measure_text_width(&axis));
            if cell >= used && cell + measure_text_width(&label) <= self.bar + TIME_WIDTH {
                axis += &(" ".repeat(cell - used) + &label);
            }
        }
        self.head("", "", "", &Style::new()) + &style(axis).dim().to_string()
    }

    fn call(&self, call: &Call) -> Vec<String> {
        let colour =
            timeline::labels().zip(COLOURS.into_iter().cycle()).find(|(label, _)| *label == call.capability);
        let look = colour.map_or_else(Style::new, |(_, colour)| Style::new().fg(colour));
        let end = call.end.unwrap_or(self.length).max(call.start);
        let first = self.cell(call.start);
        // A call that ends within a cell leaves it to the next, so that calls in a row do not seem to overlap.
        let after = if end >= self.length { self.bar } else { self.cell(end).max(first + 1) };
        let streaming = call.first_piece.map_or(first, |at| self.cell(at).min(after - 1));
        let glyph = |cell| match call.ending {
            Ending::Unfinished | Ending::Waiting | Ending::Cancelled => '╌',
            _ if cell < streaming => '─',
            _ => '━',
        };
        let bar: String = (first..after).map(glyph).collect();

        let (note, note_look) = note_of(&call.ending);
        let bar_look = if matches!(call.ending, Ending::Replied(_)) { &look } else { &note_look };
        let mut lines = vec![format!(
            "{}{}{}{} {:>TIME_WIDTH$}  {}",
            self.head(&call.id.to_string(), call.capability, &call.label, &look),
            " ".repeat(first),
            bar_look.apply_to(bar),
            " ".repeat(self.bar - after),
            call.end.map(|_| duration(end - call.start)).unwrap_or_default(),
            note_look.apply_to(note),
        )];
        if let Ending::Failed { message, .. } = &call.ending {
            let indent = self.id + self.kind + 2;
            let wrapped = self.wrap(message, indent);
            lines.extend(wrapped.iter().map(|line| format!("{:indent$}{}", "", note_look.apply_to(line))));
        }
        lines
    }

    fn events(&self, kind: &str, text: &str, times: &[u64]) -> String {
        let mut marks = vec![' '; self.bar];
        for &at in times {
            marks.get_mut(self.cell(at)).into_iter().for_each(|mark| *mark = '◆');
        }
        let label = if times.len() > 1 { &format!("{} × {kind}", times.len()) } else { text };
        let marks = String::from_iter(marks);
        format!("{}{}", self.head("", "·", label, &Style::new().dim()), style(marks.trim_end()).dim())
    }

    fn summary(&self, timeline: &Timeline) -> Vec<String> {
        let took = duration(timeline.length);
        let (verdict, name, text) = match timeline.outcome.as_ref().map(|outcome| &outcome.result) {
            Some(Ok(success)) => {
                let data =
                    serde_json::from_str(success.data.get()).unwrap_or_else(|_| success.data.to_string());
                (style(format!("ok in {took}")).green(), "result", data)
            }
            Some(Err(failure)) => {
                let verdict = format!("failed ({}) in {took}", failure.kind.name());
                (style(verdict).red(), "error", failure.message.clone())
            }
            None if timeline.is_suspended => {
                (style(format!("suspended after {took}")).yellow(), "", String::new())
            }
            None => {
                let verdict = format!("no end: the run was killed after {took}, or is still going");
                (style(verdict).yellow(), "", String::new())
            }
        };
        let mut spent = timeline.usage.in_words();
        spent.extend(timeline.dollars.map(|dollars| format!("${dollars:.4}")));
        if timeline.overlap > 1 {
            spent.push(format!("up to {} at once", timeline.overlap));
        }
        [vec![verdict.bold().to_string()], self.field(name, &text), self.field("usage", &spent.join(", "))]
            .concat()
    }

    /// No lines if `text` is empty.
    fn field(&self, name: &str, text: &str) -> Vec<String> {
        let names = std::iter::once(name).chain(std::iter::repeat(""));
        let lines = self.wrap(text, "prompt  ".len()).into_iter().zip(names);
        lines.map(|(line, name)| format!("{}  {line}", style(format!("{name:6}")).dim())).collect()
    }

    fn wrap(&self, text: &str, indent: usize) -> Vec<String> {
        let width = self.width.saturating_sub(indent).max(2);
        let text = fit(text, width * (MAX_MESSAGE_LINES + 1));
        let (mut rest, mut lines) = (text.as_str(), Vec::new());
        while measure_text_width(rest) > width && lines.len() + 1 < MAX_MESSAGE_LINES {
            let fitting = truncate_str(rest, width, "");
            let end = fitting.rfind(' ').filter(|space| *space > fitting.len() / 2).unwrap_or(fitting.len());
            let Some((line, later)) = rest.split_at_checked(end) else { break };
            lines.push(line.to_owned());
            rest = later.trim_start();
        }
        lines.extend(Some(fit(rest, width)).filter(|line| !line.is_empty()));
        lines
    }
}

/// Notes are the host's words and numbers alone.
fn note_of(ending: &Ending) -> (&str, Style) {
    match ending {
        Ending::Unfinished => ("unfinished", Style::new().yellow()),
        Ending::Waiting => ("waiting", Style::new().yellow()),
        Ending::Cancelled => ("cancelled", Style::new().dim()),
        Ending::Replied(note) => (note, Style::new()),
        Ending::Doubtful(note) => (note, Style::new().yellow()),
        Ending::Failed { kind, .. } => (kind, Style::new().red()),
    }
}

/// The start of anyone's text, as one line of at most `width` columns.
fn fit(text: &str, width: usize) -> String {
    // Characters may have no width, so the bytes are bounded too.
    let text = text.trim();
    let start = &text[..text.floor_char_boundary(width * 8)];
    let words: Vec<_> = start.split_whitespace().collect();
    let line = terminal::printable(&words.join(" ")).into_owned()
        + if start.len() < text.len() { "…" } else { "" };
    within(&line, width)
}

fn within(line: &str, width: usize) -> String {
    if measure_text_width(line) > width { truncate_str(line, width, "…").into() } else { line.to_owned() }
}

/// Three digits at most, below a day.
fn duration(micros: u64) -> String {
    let (amount, unit) = match micros as f64 {
        micros @ ..999.5 => (micros, "µs"),
        micros @ ..999.5e3 => (micros / 1e3, "ms"),
        micros @ ..999.5e6 => (micros / 1e6, "s"),
        micros => (micros / 60e6, "min"),
    };
    let decimals = if amount < 10.0 {
        100.0
    } else if amount < 100.0 {
        10.0
    } else {
        1.0
    };
    format!("{}{unit}", (amount * decimals).round() / decimals)
}
