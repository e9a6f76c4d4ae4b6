use std::task::Poll;

use islet_sdk::futures::{self, stream::FuturesUnordered};
use islet_sdk::prelude::*;
use islet_sdk::testing::{FakeHost, elapsed};

const SECOND: Duration = Duration::from_secs(1);

#[islet_sdk::test]
async fn calls_overlap() {
    let host = FakeHost::new();
    host.llm.delay(SECOND).respond(|request| Ok(Message::assistant(request.messages[0].text())));
    let ctx = host.context();
    let replies = try_join_all((0..10_000).map(|n| ctx.llm.generate(n.to_string()))).await.unwrap();
    assert!(replies.iter().zip(0..).all(|(reply, n)| reply.text == n.to_string()));
    assert_eq!(elapsed(), SECOND);
}

#[islet_sdk::test]
async fn a_quick_call_is_not_held_up_behind_many_slow_ones() {
    let host = FakeHost::new();
    host.llm.delay(SECOND * 60).respond(|_| Ok("slow"));
    for _ in 0..500 {
        host.llm.reply("slow");
    }
    host.llm.delay(SECOND).reply("quick");
    let ctx = host.context();
    let mut calls: FuturesUnordered<_> = (0..=500).map(|_| ctx.llm.generate("?")).collect();
    assert_eq!(calls.next().await.unwrap().unwrap().text, "quick");
    assert_eq!(elapsed(), SECOND);
}

#[islet_sdk::test]
async fn a_timeout_gives_up_only_on_what_is_late() {
    let host = FakeHost::new();
    host.llm.delay(SECOND * 2).respond(|_| Ok("done"));
    let ctx = host.context();
    assert_eq!(timeout(SECOND, ctx.llm.generate("?")).await.unwrap_err().kind(), ErrorKind::TimedOut);
    assert_eq!(timeout(Duration::MAX, ctx.llm.generate("?")).await.unwrap().unwrap().text, "done");
    assert_eq!(elapsed(), SECOND * 3);
}

#[islet_sdk::test]
async fn the_loser_of_a_select_can_still_be_awaited() {
    let Either::Right(((), slow)) = select(sleep(SECOND * 5), sleep(SECOND)).await else {
        panic!("slow won")
    };
    slow.await;
    assert_eq!(elapsed(), SECOND * 5);
}

#[islet_sdk::test]
async fn a_future_that_keeps_waking_itself_starves_nothing() {
    let busy = std::future::poll_fn(|cx| {
        cx.waker().wake_by_ref();
        Poll::<()>::Pending
    });
    assert!(timeout(Duration::ZERO, busy).await.is_err());
}

#[islet_sdk::test]
#[should_panic = "can never happen"]
async fn a_future_that_nothing_can_wake_is_an_error() {
    // The dropped timer must not count as something to wait for.
    timeout(Duration::MAX, sleep(SECOND)).await.unwrap();
    std::future::pending::<()>().await;
}

#[test]
#[should_panic = "#[islet_sdk::test]"]
fn another_executor_is_told_what_to_use() {
    futures::executor::block_on(sleep(SECOND));
}
