//! The seam with no component: the tests play the guest.

mod crashes;
mod rig;

use std::time::{Duration, SystemTime};

use self::rig::{Rig, SECRET, finished};
use super::Waitable;
use crate::capability::scripted::{Request, Scripted};
use crate::journal::Entry;
use crate::world::CallError;
use crate::{Attempt, FailureKind};

const HOUR: Duration = Duration::from_hours(1);
const MOMENT: Duration = Duration::from_millis(5);

fn named(name: &str) -> Request {
    Request { name: name.to_owned(), ..Request::default() }
}

#[tokio::test]
async fn pieces_are_bytes_and_no_secret_passes_between_two() {
    let (first, rest) = SECRET.as_bytes().split_at(4);
    let pieces = vec![vec![0xff, 0], first.to_vec(), [rest, &[0xfe]].concat(), first.to_vec()];
    let rig = Rig::default();
    let mut seam = rig.fresh();
    let id = seam.start::<Scripted>(Request { pieces: pieces.clone(), ..named(SECRET) }).unwrap();
    let mut read = Vec::new();
    while let Some(piece) = seam.next_piece::<Scripted>(id).await.unwrap() {
        read.push(piece);
    }
    assert_eq!(read, [&[0xff, 0][..], b"[redacted:KEY]\xfe", first]);
    assert_eq!(seam.finish::<Scripted>(id).await.unwrap().unwrap(), "[redacted:KEY]");
    assert!(rig.text().contains(r#""data":{"base64":"/wA="}"#), "{}", rig.text());
}

#[tokio::test]
async fn calls_and_times_are_waited_for_together() {
    let mut seam = Rig::default().fresh();
    let hung = Waitable::Call(seam.start::<Scripted>(Request { hangs: true, ..named("hung") }).unwrap());
    let now = seam.now().unwrap();
    let [soon, late] = [MOMENT, HOUR].map(|delay| Waitable::Time(now + delay.as_nanos() as u64));

    assert_eq!(seam.wait(&[hung, late, soon], None).await.unwrap(), [2]);
    assert!(seam.now().unwrap() >= now + MOMENT.as_nanos() as u64);
    assert_eq!(seam.wait(&[hung, late], Some(MOMENT)).await.unwrap(), [0; 0]);
    let quick = Waitable::Call(seam.start::<Scripted>(named("quick")).unwrap());
    assert_eq!(seam.wait(&[late, quick, hung], None).await.unwrap(), [1]);
    assert_eq!(seam.wait(&[], None).await.unwrap_err().kind, FailureKind::Trap);
}

#[tokio::test]
async fn a_timeout_that_the_guest_sets_covers_the_queue() {
    let rig = Rig::default();
    let mut seam = rig.fresh();
    for _ in 0..64 {
        seam.start::<Scripted>(Request { hangs: true, is_repeatable: true, ..named("hung") }).unwrap();
    }
    let id = seam.start::<Scripted>(Request { timeout_ms: Some(5), ..named("late") }).unwrap();

    let error = seam.finish::<Scripted>(id).await.unwrap().unwrap_err();

    assert!(matches!(&error, CallError::TimedOut(why) if why.contains("unsent")), "{error}");
    assert_eq!(rig.sent(), ["hung"; 64]);
}

#[tokio::test]
async fn a_reply_that_cannot_be_held_does_not_invite_an_unsafe_call_again() {
    let mut seam = Rig::with_config("limits.max-buffered = 20").fresh();
    for (is_repeatable, kind) in [(true, "over-budget"), (false, "outcome-unknown")] {
        let id = seam.start::<Scripted>(Request { is_repeatable, ..named("fits only once") }).unwrap();
        assert_eq!(seam.finish::<Scripted>(id).await.unwrap().unwrap_err().kind(), kind);
    }
}

#[tokio::test]
async fn an_unsafe_call_that_a_later_worker_would_refuse_is_still_in_doubt() {
    let (rig, request) = (Rig::default(), named("payment"));
    rig.fresh().start::<Scripted>(request.clone()).unwrap();
    let mut seam = rig.reconfigured("limits.max-buffered = 1").resumed();
    let [old, new] = [(); 2].map(|()| seam.start::<Scripted>(request.clone()).unwrap());
    assert_eq!(seam.finish::<Scripted>(old).await.unwrap().unwrap_err().kind(), "outcome-unknown");
    assert_eq!(seam.finish::<Scripted>(new).await.unwrap().unwrap_err().kind(), "over-budget");
}

#[tokio::test]
async fn a_long_sleep_suspends_the_run_and_ends_when_it_first_would_have() {
    let rig = Rig::default();
    let mut seam = rig.fresh();
    seam.suspend_after(Duration::from_mins(1));
    assert!(seam.wait(&[], Some(MOMENT)).await.is_ok(), "a short sleep stays");
    let before = SystemTime::now();

    let mut due = Vec::new();
    for _ in 0..2 {
        let unwound = seam.wait(&[], Some(HOUR)).await.unwrap_err();
        let Attempt::Suspended(suspension) = seam.end(Err(unwound)).await else { panic!("not suspended") };
        assert!(suspension.waits.is_empty());
        due.push(suspension.until.unwrap());
        tokio::time::sleep(MOMENT).await;
        seam = rig.resumed();
        seam.suspend_after(Duration::from_mins(1));
        seam.wait(&[], Some(MOMENT)).await.unwrap();
    }

    assert!(due[0] > before + HOUR - Duration::from_secs(1) && due[1] <= due[0], "{due:?}");
    assert!(matches!(rig.entries().last(), Some(Entry::Suspend { until: Some(_), .. })));
    let mut seam = rig.an_hour_later().resumed();
    seam.suspend_after(Duration::from_mins(1));
    for sleep in [MOMENT, HOUR] {
        seam.wait(&[], Some(sleep)).await.unwrap();
    }
    assert!(finished(seam).await.result.is_ok());
}

#[tokio::test]
async fn a_call_that_waits_is_sent_once_it_is_answered_in_a_later_attempt() {
    let (rig, request) = (Rig::default().unanswered(), Request { approval: Some(true), ..named("refund") });
    for _ in 0..2 {
        let mut seam = rig.resumed();
        seam.suspend_after(MOMENT);
        let id = seam.start::<Scripted>(request.clone()).unwrap();
        let unwound = seam.finish::<Scripted>(id).await.unwrap_err();
        let Attempt::Suspended(suspension) = seam.end(Err(unwound)).await else { panic!("not suspended") };
        let waits: Vec<_> = suspension.waits.iter().map(|(id, on)| (*id, on.get())).collect();
        assert_eq!((waits, suspension.until), (vec![(0, r#""refund""#)], None));
    }
    assert_eq!(rig.sent(), [""; 0]);

    let rig = rig.crashed_after(usize::MAX);
    let mut seam = rig.resumed();
    seam.suspend_after(HOUR);
    let id = seam.start::<Scripted>(request).unwrap();
    assert_eq!(seam.finish::<Scripted>(id).await.unwrap().unwrap(), "refund");
    assert_eq!(rig.sent(), ["refund"]);
}

#[tokio::test]
async fn a_call_in_flight_keeps_a_run_from_being_suspended() {
    let mut seam = Rig::default().unanswered().fresh();
    seam.suspend_after(Duration::ZERO);
    seam.start::<Scripted>(Request { approval: Some(true), ..named("waits") }).unwrap();
    seam.start::<Scripted>(Request { hangs: true, ..named("works") }).unwrap();
    assert!(seam.wait(&[], Some(MOMENT)).await.is_ok());
    assert!(finished(seam).await.result.is_ok());
}
