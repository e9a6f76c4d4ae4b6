//! A spinner for each piece of slow work in progress. Only the last is drawn.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressStyle};
use parking_lot::Mutex;
use tracing::span::Id;

use super::{logs_json, printable};

/// Each with the span that it shows. A run's has none.
static SPINNERS: Mutex<Vec<(Option<Id>, ProgressBar)>> = Mutex::new(Vec::new());

/// Whether someone is watching, so that spinners can be drawn.
pub fn is_live() -> bool {
    !logs_json()
        && console::Term::stderr().features().is_attended()
        && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

pub fn start(id: Option<Id>, label: &str) {
    let look = ProgressStyle::with_template("{spinner:.cyan} {wide_msg} {elapsed:.dim}")
        .unwrap_or_else(|_| ProgressStyle::default_spinner());
    let spinner = ProgressBar::new_spinner().with_style(look).with_message(one_line(label));
    let mut spinners = SPINNERS.lock();
    if let Some((_, outer)) = spinners.last() {
        outer.disable_steady_tick();
        outer.set_draw_target(indicatif::ProgressDrawTarget::hidden());
        let _ = console::Term::stderr().clear_line();
    }
    spinner.enable_steady_tick(Duration::from_millis(80));
    spinners.push((id, spinner));
}

pub fn stop(id: Option<&Id>) {
    let mut spinners = SPINNERS.lock();
    let Some(position) = spinners.iter().rposition(|(owner, _)| owner.as_ref() == id) else { return };
    spinners.remove(position).1.finish_and_clear();
    if let Some((_, outer)) = spinners.last() {
        outer.set_draw_target(indicatif::ProgressDrawTarget::stderr());
        outer.enable_steady_tick(Duration::from_millis(80));
    }
}

/// Erases the spinners of work that is being abandoned.
pub fn clear_all() {
    SPINNERS.lock().drain(..).for_each(|(_, spinner)| spinner.finish_and_clear());
}

/// Changes the words beside a spinner.
pub fn relabel(id: Option<&Id>, label: &str) {
    if let Some((_, spinner)) = SPINNERS.lock().iter().rfind(|(owner, _)| owner.as_ref() == id) {
        spinner.set_message(one_line(label));
    }
}

/// Hides the spinner while `write` runs.
pub(super) fn around(write: impl FnOnce()) {
    match SPINNERS.lock().last() {
        Some((_, spinner)) => spinner.suspend(write),
        None => write(),
    }
}

fn one_line(text: &str) -> String {
    printable(text).replace(['\n', '\t'], " ")
}
