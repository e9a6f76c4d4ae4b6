//! The property on which replay and durable runs rest: crash after any entry, resume, and the guest sees the same,
//! up to a stream that broke off and after which it did nothing unsafe.

use std::collections::HashSet;
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::Index;
use serde_json::value::to_raw_value;

use super::rig::{Rig, finished};
use crate::Event;
use crate::capability::scripted::{Request, Scripted};
use crate::journal::{Entry, rewind};
use crate::seam::{Seam, Waitable};

/// What a guest does next. An index picks among the calls that it holds.
#[derive(Debug, Clone)]
enum Step {
    Start(Request),
    /// For any call, or until the timeout in microseconds.
    Wait(Option<u64>),
    /// For any call, or until its clock has moved on.
    Poll(u64),
    NextPiece(Index),
    ArrivedPieces(Index),
    Finish(Index),
    Cancel(Index),
    Clock,
    Random,
    Emit,
}

fn programs() -> impl Strategy<Value = Vec<Step>> {
    let pieces = prop::collection::vec(prop::collection::vec(any::<u8>(), 1..3), 0..3);
    let request = (any::<bool>(), prop::option::of(prop::bool::weighted(0.8)), pieces, 0..6u8, any::<bool>())
        .prop_map(|(is_repeatable, approval, pieces, slowness, fails)| Request {
            is_repeatable,
            approval,
            pieces,
            slowness,
            fails,
            ..Request::default()
        });
    let step = prop_oneof![
        5 => request.prop_map(Step::Start),
        2 => prop::option::of(prop_oneof![Just(0), Just(200)]).prop_map(Step::Wait),
        1 => (0..200u64).prop_map(Step::Poll),
        2 => any::<Index>().prop_map(Step::NextPiece),
        1 => any::<Index>().prop_map(Step::ArrivedPieces),
        3 => any::<Index>().prop_map(Step::Finish),
        1 => any::<Index>().prop_map(Step::Cancel),
        1 => Just(Step::Clock),
        1 => Just(Step::Random),
        1 => Just(Step::Emit),
    ];
    prop::collection::vec(step, 1..16)
}

/// What the guest saw at one step, and how long the journal was by then.
type Sight = (String, usize);

/// Each request holds all that the guest has seen, so any difference in an attempt makes it diverge.
async fn play(program: &[Step], mut seam: Seam, rig: &Rig) -> Vec<Sight> {
    let (mut open, mut sights) = (Vec::<u32>::new(), Vec::<Sight>::new());
    for (position, step) in program.iter().enumerate() {
        let calls: Vec<_> = open.iter().copied().map(Waitable::Call).collect();
        let seen = match *step {
            Step::Start(ref request) => {
                let so_far: Vec<_> = sights.iter().map(|(seen, _)| seen.len()).collect();
                let name = format!("{position} after {so_far:?}");
                open.push(seam.start::<Scripted>(Request { name, ..request.clone() }).unwrap());
                String::new()
            }
            Step::Wait(micros) if micros.is_some() || !open.is_empty() => {
                format!("{:?}", seam.wait(&calls, micros.map(Duration::from_micros)).await.unwrap())
            }
            Step::Poll(micros) => {
                let waits = [calls, vec![Waitable::Time(seam.now().unwrap() + micros * 1000)]].concat();
                format!("{:?}", seam.wait(&waits, None).await.unwrap())
            }
            Step::Clock => seam.now().unwrap().to_string(),
            Step::Random => {
                let mut bytes = [0; 8];
                seam.fill_random(&mut bytes);
                hex::encode(bytes)
            }
            Step::Emit => {
                seam.emit(Event { kind: "step".to_owned(), data: to_raw_value(&position).unwrap() }).unwrap();
                String::new()
            }
            _ if open.is_empty() => String::new(),
            Step::NextPiece(call) => {
                format!("{:?}", seam.next_piece::<Scripted>(*call.get(&open)).await.unwrap())
            }
            Step::ArrivedPieces(call) => {
                format!(
                    "{:?}",
                    seam.arrived_pieces::<Scripted>(*call.get(&open)).unwrap().collect::<Vec<_>>()
                )
            }
            Step::Finish(call) => {
                format!("{:?}", seam.finish::<Scripted>(open.remove(call.index(open.len()))).await.unwrap())
            }
            Step::Cancel(call) => format!("{:?}", seam.cancel(open.remove(call.index(open.len()))).unwrap()),
            Step::Wait(_) => String::new(),
        };
        let is_delivery = |entry: &Entry<'_>| {
            matches!(entry, Entry::Piece { .. } | Entry::Reply { .. } | Entry::Error { .. })
        };
        let unstored = rig.entries().split_off(rig.log.stored());
        assert!(!unstored.iter().any(is_delivery), "the guest went on before a reply was stored");
        sights.push((seen, rig.log.length()));
    }
    finished(seam).await.result.unwrap();
    sights
}

fn seen(sights: &[Sight]) -> Vec<&str> {
    sights.iter().map(|(seen, _)| seen.as_str()).collect()
}

/// The lines of the journal that one attempt wrote, and what its guest saw.
struct Played {
    rig: Rig,
    sights: Vec<Sight>,
    /// The calls that earlier attempts may have sent.
    sent_before: HashSet<String>,
}

impl Played {
    /// Crashes this attempt once `kept` lines are stored, and checks its successor.
    async fn resume(&self, program: &[Step], kept: usize) -> Self {
        let rig = self.rig.crashed_after(kept);
        let stored = rig.entries();
        let sights = play(program, rig.resumed(), &rig).await;
        let context = format!("after a crash at line {kept} of\n{}", self.rig.text());

        let rewind =
            rig.entries().into_iter().nth(kept).filter(|entry| matches!(entry, Entry::Rewind { .. }));
        let journalled: Vec<_> = stored.iter().cloned().chain(rewind.clone()).collect();
        let standing = rewind::resolve(journalled.clone());
        let unsafe_start = |entry: &Entry<'_>| match *entry {
            Entry::Start { call, repeatable, ref wait, .. } if !repeatable || wait.is_some() => Some(call),
            _ => None,
        };
        let unsafe_calls =
            |entries: &[Entry<'_>]| entries.iter().filter_map(unsafe_start).collect::<Vec<_>>();
        assert_eq!(unsafe_calls(&standing), unsafe_calls(&stored), "{context}");
        if unsafe_calls(&rig.entries()).is_empty() {
            assert!(!seen(&sights).concat().contains("Interrupted"), "{context}");
        }

        let mut before = self.sights.iter().take_while(|(_, lines)| *lines <= kept).count();
        if rewind.is_some() {
            let calls = standing.iter().filter(|entry| matches!(entry, Entry::Start { .. })).count();
            let mut starts = (0..program.len()).filter(|&step| matches!(program[step], Step::Start(_)));
            before = before.min(starts.nth(calls - 1).unwrap());
        }
        assert_eq!(seen(&sights[..before]), seen(&self.sights[..before]), "{context}");

        // A call that went out when more was stored than the crash kept had not gone out yet.
        let sends = self.rig.log.sends.lock().clone();
        let mut sent_before = self.sent_before.clone();
        sent_before
            .extend(sends.into_iter().filter(|(_, stored)| *stored <= kept).map(|(sent, _)| sent.name));
        let answered = names_of(&standing, |entry| match entry {
            Entry::Piece { call, .. } | Entry::Reply { call, .. } | Entry::Error { call, .. } => Some(*call),
            _ => None,
        });
        for (request, _) in rig.log.sends.lock().iter() {
            assert!(request.is_repeatable || !sent_before.contains(&request.name), "{request:?} {context}");
            assert!(!answered.contains(&request.name), "{request:?} {context}");
            assert_ne!(request.approval, Some(false), "{context}");
        }

        // As a watcher would, which drops the events that a rewind takes back.
        let mut events = Vec::new();
        for entry in &journalled {
            match entry {
                Entry::Event { event, .. } => events.push(event.data.to_string()),
                Entry::Rewind { events: undone, .. } => events.truncate(events.len() - undone),
                _ => {}
            }
        }
        events.extend(rig.log.events.lock().clone());
        let emitted = program.iter().enumerate().filter(|(_, step)| matches!(step, Step::Emit));
        assert_eq!(
            events,
            emitted.map(|(position, _)| position.to_string()).collect::<Vec<_>>(),
            "{context}"
        );

        let played = Self { rig, sights, sent_before };
        played.check_replay(program).await;
        played
    }

    async fn check_replay(&self, program: &[Step]) {
        let copy = self.rig.crashed_after(usize::MAX);
        assert_eq!(seen(&play(program, copy.replayed(), &copy).await), seen(&self.sights), "{}", copy.text());
        assert_eq!(copy.sent(), [""; 0]);
    }

    /// Every line but the end, which a durable run's journal does not keep.
    fn lines(&self) -> usize {
        self.rig.log.length() - 1
    }
}

/// The names in the requests of the calls that `pick` finds.
fn names_of(entries: &[Entry<'_>], pick: fn(&Entry<'_>) -> Option<u32>) -> HashSet<String> {
    let picked: HashSet<_> = entries.iter().filter_map(pick).collect();
    let name = |entry: &Entry<'_>| match entry {
        Entry::Start { call, request, .. } if picked.contains(call) => {
            let request: serde_json::Value = serde_json::from_str(request.get()).unwrap();
            Some(request["scripted"]["name"].as_str().unwrap().to_owned())
        }
        _ => None,
    };
    entries.iter().filter_map(name).collect()
}

proptest! {
    #![proptest_config(proptest::test_runner::Config { cases: 96, ..crate::seeded() })]

    #[test]
    fn after_a_crash_at_any_entry_the_guest_sees_the_same(program in programs(), second_crash: Index) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
        runtime.block_on(async {
            let rig = Rig::default();
            let sights = play(&program, rig.fresh(), &rig).await;
            let first = Played { rig, sights, sent_before: HashSet::new() };
            first.check_replay(&program).await;
            for kept in 0..=first.lines() {
                let second = first.resume(&program, kept).await;
                second.resume(&program, kept + second_crash.index(second.lines() - kept + 1)).await;
            }
        });
    }
}
