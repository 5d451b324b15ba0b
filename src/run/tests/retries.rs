//! What follows a command's failure.

use super::fake::{Build, KILLED, REFUSED, add, step};

#[tokio::test]
async fn a_step_that_is_killed_for_memory_waits_for_the_others_and_runs_again() {
    let build = Build::with_jobs(3);
    build.executor.fail("big", &[KILLED]);
    build.executor.hold("other");
    let mut graph = build.graph();
    add(&mut graph, step("other", 9.0), &[]);
    let big = add(&mut graph, step("big", 1.0), &[]);
    let run = tokio::spawn(graph.run(false));
    build.executor.wait_for_start("big").await;
    // On this runtime's one thread, the retry has queued after a few turns.
    for _ in 0..20 {
        tokio::task::yield_now().await;
    }
    assert_eq!(build.executor.started(), "other big");
    build.executor.release("other");
    assert!(run.await.unwrap().get(big).is_some());
    assert_eq!(build.executor.started(), "other big big");
}

#[tokio::test]
async fn it_is_retried_only_once() {
    let build = Build::with_jobs(1);
    build.executor.fail("big", &[KILLED; 3]);
    let error = build.run(step("big", 1.0)).await.unwrap_err();
    assert!(error.to_string().contains("even alone") && !error.is_refusal());
    assert_eq!(build.executor.started(), "big big");
}

#[tokio::test]
async fn a_refusal_or_a_crash_is_neither_retried_nor_cached() {
    for (status, is_refusal) in [(REFUSED, true), (libc::SIGSEGV, false)] {
        let build = Build::with_jobs(1);
        build.executor.fail("a", &[status]);
        assert_eq!(build.run(step("a", 1.0)).await.unwrap_err().is_refusal(), is_refusal);
        assert_eq!(build.executor.started(), "a");
        assert_eq!(build.run(step("a", 1.0)).await.unwrap(), "a");
    }
}
