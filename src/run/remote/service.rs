//! Bounds what a faulty server costs: retries, timeouts, giving up, and the one warning.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use reqwest::header::HeaderMap;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use url::{Position, Url};

use super::exchange::{Exchange, Transfers};
use super::fault::{Answer, Fault, FaultKind};
use super::throttle::Throttle;
use crate::error::Diagnostic;
use crate::event::{Event, Events};
use crate::util::{env, redact};

const MOST_ATTEMPTS: u32 = 5;
const MOST_SILENCES: u32 = 2;
/// The first pause between attempts is this part of the timeout. Each further one is three times as long.
const FIRST_PAUSE: f64 = 0.005;
/// No pause is longer than this part of the timeout, unless the server asks for that.
const LONGEST_PAUSE: f64 = 0.15;
/// For how many timeouts a busy executor is asked again, while it has no step of this command. A cache gets one.
const TIMEOUTS_WHILE_BUSY: u32 = 15;
/// A service is given up after this many faults, and one more for each [`SUCCESSES_PER_FAULT`] requests that it served.
const FAULTS_FORGIVEN: usize = 10;
const SUCCESSES_PER_FAULT: usize = 50;

/// How many characters of a fault's message are shown.
const QUOTED_LENGTH: usize = 300;
/// Shorter words of a header are left in a message, where they would match by chance.
const SHORTEST_SECRET: usize = 4;
const SECRET_VARIABLES: [&str; 3] = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN"];

/// One URL. However much goes wrong with it, the user gets one warning, and one more for what its cache has lost.
pub(super) struct Server {
    /// Its URL, without credentials.
    name: String,
    /// What a server might quote back.
    secrets: Vec<String>,
    /// A cache and an executor on one server share its capacity.
    pub throttle: Arc<Throttle>,
    has_warned: AtomicBool,
    has_warned_of_loss: AtomicBool,
    events: Events,
}

impl Server {
    pub fn new(url: &Url, headers: &HeaderMap, most_jobs: usize, events: &Events) -> Arc<Self> {
        let values: Vec<_> = headers.values().map(|value| String::from_utf8_lossy(value.as_bytes())).collect();
        let words = values.iter().flat_map(|value| value.split_whitespace()).map(String::from);
        let mut secrets: Vec<_> = words.chain(SECRET_VARIABLES.into_iter().filter_map(env)).collect();
        secrets.retain(|secret| secret.len() >= SHORTEST_SECRET);
        secrets.sort_by_key(|secret| std::cmp::Reverse(secret.len()));
        Arc::new(Self {
            name: redact(&url[..Position::AfterPath]),
            secrets,
            throttle: Throttle::new(most_jobs),
            has_warned: false.into(),
            has_warned_of_loss: false.into(),
            events: events.clone(),
        })
    }

    /// One short line without credentials.
    fn quote(&self, message: &str) -> String {
        let mut text = redact(message);
        for secret in &self.secrets {
            text = text.replace(secret, "***");
        }
        text.trim().replace(char::is_control, " ").chars().take(QUOTED_LENGTH).collect()
    }
}

/// What a server is used for. Each use is given up by itself, so a cache that refuses writes is still read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Purpose {
    Read,
    Write,
    Execute,
}

/// One use of a server.
pub(super) struct Service {
    server: Arc<Server>,
    purpose: Purpose,
    pub transfers: Arc<Transfers>,
    successes: AtomicUsize,
    faults: AtomicUsize,
    given_up: CancellationToken,
}

impl Service {
    pub fn new(server: &Arc<Server>, purpose: Purpose, transfers: &Arc<Transfers>) -> Self {
        Self {
            server: server.clone(),
            purpose,
            transfers: transfers.clone(),
            successes: 0.into(),
            faults: 0.into(),
            given_up: CancellationToken::new(),
        }
    }

    pub fn throttle(&self) -> &Throttle {
        &self.server.throttle
    }

    /// Ends all work that is being attended to, and lets none begin.
    pub fn give_up(&self) {
        self.given_up.cancel();
    }

    pub fn is_given_up(&self) -> bool {
        self.given_up.is_cancelled()
    }

    /// `None` as soon as the service is given up.
    pub async fn unless_given_up<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        self.given_up.run_until_cancelled(work).await
    }

    /// Does some work with the server, unless that is given up first. A fault is reported, and gives `None`.
    pub async fn attend<T>(&self, work: impl Future<Output = Answer<T>>) -> Option<T> {
        let answer = self.unless_given_up(work).await?;
        answer.inspect_err(|fault| self.report(fault)).ok()
    }

    /// Makes a request, again and again while that may help.
    pub async fn call<T, F: Future<Output = Answer<T>>>(&self, request: impl Fn(Exchange) -> F) -> Answer<T> {
        let timeout = self.transfers.timeout;
        let successes_before = self.successes.load(Ordering::Relaxed);
        let patience = timeout * if self.purpose == Purpose::Execute { TIMEOUTS_WHILE_BUSY } else { 1 };
        let mut waiting_since = Instant::now();
        let mut failures = 0;
        let mut refusals = 0;
        let mut silences = 0;
        loop {
            let sent = Instant::now();
            let exchange = Exchange::begin(&self.transfers);
            let answer = tokio::select! {
                biased;
                answer = request(exchange.clone()) => answer,
                () = exchange.silence() => {
                    silences += 1;
                    Err(FaultKind::Silent.because(format!("it did not answer within {} s", timeout.as_secs_f32())))
                }
            };
            let fault = match answer {
                Err(fault) if matches!(fault.kind, FaultKind::Transient | FaultKind::Silent | FaultKind::Busy) => fault,
                answer => {
                    self.successes.fetch_add(answer.is_ok().into(), Ordering::Relaxed);
                    return answer;
                }
            };
            let is_last = if fault.kind == FaultKind::Busy {
                // A request that is refused for its own sake must not slow all others down again and again.
                if refusals == 0 {
                    self.throttle().narrow(sent);
                }
                refusals += 1;
                if self.throttle().has_accepted_steps() {
                    waiting_since = Instant::now();
                }
                waiting_since.elapsed() > patience
            } else {
                failures += 1;
                failures == MOST_ATTEMPTS || silences == MOST_SILENCES
            };
            if is_last {
                // A server that has served nothing else in all this time is gone. A write may be refused for its own
                // sake though, and the read before each write shows whether the server is there.
                let is_refused_write = self.purpose == Purpose::Write && fault.kind != FaultKind::Silent;
                if !is_refused_write && self.successes.load(Ordering::Relaxed) == successes_before {
                    self.warn(&fault);
                    self.give_up();
                }
                return Err(fault);
            }
            let part = LONGEST_PAUSE.min(FIRST_PAUSE * 3f64.powf(f64::from(failures + refusals - 1)));
            // The random part keeps hundreds of requests from coming back together.
            let pause = timeout.mul_f64(part * (0.5 + fastrand::f64()));
            tokio::time::sleep(pause.max(fault.retry_after.unwrap_or_default().min(timeout))).await;
        }
    }

    /// Warns of a fault, and gives the service up if it has had too many.
    pub fn report(&self, fault: &Fault) {
        self.warn(fault);
        // However many large files a cache refuses, it may take the small ones.
        if self.is_harmless(fault) || self.purpose == Purpose::Write && fault.kind == FaultKind::Rejected {
            return;
        }
        let faults = self.faults.fetch_add(1, Ordering::Relaxed) + 1;
        let forgiven = FAULTS_FORGIVEN + self.successes.load(Ordering::Relaxed) / SUCCESSES_PER_FAULT;
        if faults > forgiven || matches!(fault.kind, FaultKind::Credentials | FaultKind::Unusable) {
            self.give_up();
        }
    }

    /// Any cache loses things, and still has others.
    fn is_harmless(&self, fault: &Fault) -> bool {
        fault.is_loss() && self.purpose != Purpose::Execute
    }

    fn warn(&self, fault: &Fault) {
        let Server { name, events, .. } = &*self.server;
        let has_warned =
            if self.is_harmless(fault) { &self.server.has_warned_of_loss } else { &self.server.has_warned };
        let cause = self.server.quote(&fault.message);
        tracing::debug!(server = name, purpose = ?self.purpose, cause, "fault");
        if has_warned.swap(true, Ordering::Relaxed) {
            return;
        }
        let (what, consequence) = match self.purpose {
            Purpose::Read => ("read the remote cache", "what it does not give is built"),
            Purpose::Write => {
                ("write to the remote cache", "the build goes on, and other machines will lack its results")
            }
            Purpose::Execute => ("use the remote executor", "what it does not do is done on this machine"),
        };
        let advice = match fault.kind {
            FaultKind::Credentials => "check the credentials and what they allow",
            FaultKind::Silent => "`--remote-timeout` gives a slow server more time",
            FaultKind::Transient | FaultKind::Unusable => "check the URL and the server",
            FaultKind::Busy | FaultKind::Postponed => "check the server's load, space and quotas",
            FaultKind::Missing | FaultKind::Damaged | FaultKind::Rejected => "`-v` shows any further faults",
        };
        let warning = Diagnostic::new(format!("cannot {what} {name}: {cause}"));
        events(Event::Warning(warning.help(format!("{consequence}; {advice}"))));
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Mutex;
    use std::time::Duration;

    use super::super::content::Scratch;
    use super::*;
    use crate::util::locked;

    /// A service, and the warnings that it gives.
    fn service(purpose: Purpose) -> (Service, Arc<Mutex<Vec<String>>>) {
        let warnings = Arc::new(Mutex::new(Vec::new()));
        let log = warnings.clone();
        let events: Events = Arc::new(move |event| locked(&log).push(format!("{event:?}")));
        let headers = HeaderMap::from_iter([(reqwest::header::AUTHORIZATION, "Bearer SECRET".parse().unwrap())]);
        let server = Server::new(&"https://me:SECRET@host/a?me@SECRET".parse().unwrap(), &headers, 1, &events);
        let transfers = Transfers::new(Duration::from_millis(50), Scratch::new(&std::env::temp_dir()).unwrap());
        (Service::new(&server, purpose, &transfers), warnings)
    }

    /// How many requests it takes to give up on a server that always has this fault, if 100 pieces of work do.
    async fn requests_until_given_up(kind: FaultKind) -> usize {
        let (service, warnings) = service(Purpose::Read);
        let requests = AtomicUsize::new(0);
        for _ in 0..100 {
            let request = |_| async {
                requests.fetch_add(1, Ordering::Relaxed);
                if kind == FaultKind::Silent {
                    std::future::pending::<()>().await;
                }
                Err::<(), _>(kind.because("no token SECRET\n"))
            };
            assert_eq!(service.attend(service.call(request)).await, None);
        }
        let [warning] = &locked(&warnings)[..] else { panic!("{warnings:?}") };
        assert!(warning.contains("https://host/a") && !warning.contains("SECRET"), "{warning}");
        requests.into_inner()
    }

    #[tokio::test]
    async fn each_kind_of_fault_has_bounded_retries_and_one_warning() {
        use FaultKind::*;
        for (kind, requests) in [(Transient, 5), (Silent, 2), (Credentials, 1), (Rejected, 11), (Missing, 100)] {
            assert_eq!(requests_until_given_up(kind).await, requests, "{kind:?}");
        }
    }

    #[tokio::test(start_paused = true)]
    async fn a_busy_server_is_awaited_for_as_long_as_it_has_steps_of_this_command() {
        let (service, warnings) = service(Purpose::Execute);
        let requests = AtomicUsize::new(0);
        let busy_for_long = |_| async {
            let is_served = requests.fetch_add(1, Ordering::Relaxed) == 1000;
            if is_served { Ok(()) } else { Err(FaultKind::Busy.because("too many calls")) }
        };
        let step = service.throttle().accepted();
        assert_eq!(service.attend(service.call(busy_for_long)).await, Some(()));
        assert!(locked(&warnings).is_empty());

        drop(step);
        let start = Instant::now();
        assert_eq!(service.attend(service.call(busy_for_long)).await, None);
        assert_eq!(start.elapsed().div_duration_f32(service.transfers.timeout) as u32, TIMEOUTS_WHILE_BUSY);
        assert!(service.is_given_up());
    }

    #[tokio::test(start_paused = true)]
    async fn refused_writes_leave_the_next_one_its_chance() {
        use FaultKind::*;
        for (kind, writes, is_given_up) in [
            (Rejected, 100, false),
            (Busy, 10, false),
            (Transient, 10, false),
            (Busy, 11, true),
            (Credentials, 1, true),
        ] {
            let (service, warnings) = service(Purpose::Write);
            for _ in 0..writes {
                assert_eq!(service.attend(service.call(|_| async { Err::<(), _>(kind.because("no")) })).await, None);
            }
            assert_eq!((service.is_given_up(), locked(&warnings).len()), (is_given_up, 1), "{kind:?}");
        }
    }

    #[test]
    fn a_lost_file_does_not_hide_refused_credentials() {
        let (service, warnings) = service(Purpose::Read);
        for kind in [FaultKind::Missing, FaultKind::Damaged, FaultKind::Credentials, FaultKind::Transient] {
            service.report(&kind.because(format!("{kind:?}")));
        }
        let [loss, refusal] = &locked(&warnings)[..] else { panic!("{warnings:?}") };
        assert!(loss.contains("Missing") && refusal.contains("Credentials"));
    }

    #[tokio::test]
    async fn a_fault_that_passes_gives_no_warning_and_a_busy_server_is_kept() {
        let (service, warnings) = service(Purpose::Read);
        let requests = AtomicUsize::new(0);
        let busy = || Err(FaultKind::Transient.because("busy"));
        let third_succeeds = |_| async { if requests.fetch_add(1, Ordering::Relaxed) < 2 { busy() } else { Ok(()) } };
        assert_eq!(service.attend(service.call(third_succeeds)).await, Some(()));
        assert!(locked(&warnings).is_empty());

        let others_succeed = |_| async { service.call(|_| async { Ok(()) }).await.and(busy()) };
        assert_eq!(service.attend(service.call(others_succeed)).await, None);
        assert!(!service.is_given_up());
    }
}
