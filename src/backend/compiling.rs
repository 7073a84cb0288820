//! Tells the user, once, that the process has been compiling for long, and while it still is.

use std::io::{self, Write};
use std::sync::Mutex;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};
use std::{env, thread};

use super::locked;
use crate::error::{Error, Result};

const VARIABLE: &str = "WAVEFILL_COMPILE_NOTICE";
const DEFAULT_LIMIT: Duration = Duration::from_secs(10);

/// What is being compiled, and a sentence on whether the next process will have to do it again.
pub struct Subject {
    pub what: String,
    pub caching: String,
}

/// Runs `work`, which compiles. A model's first call is dozens of short compiles, so their times add up.
pub fn compiling<T>(subject: impl Fn() -> Subject + Sync, work: impl FnOnce() -> Result<T>) -> Result<T> {
    static PROCESS: Stopwatch = Stopwatch::new();
    let limit = parse_limit(&env::var(VARIABLE).unwrap_or_default())?;
    let say = |spent: Duration| {
        let (Subject { what, caching }, seconds) = (subject(), spent.as_secs());
        // Unlike `eprintln!`, this does not panic if stderr is closed.
        _ = writeln!(
            io::stderr(),
            "wavefill: compiling {what}, for {seconds} s so far. {caching} {VARIABLE}=off hides this line."
        );
    };
    match limit {
        Some(limit) => PROCESS.time(limit, say, work),
        None => work(),
    }
}

fn parse_limit(text: &str) -> Result<Option<Duration>> {
    let seconds = |text: &str| Duration::try_from_secs_f64(text.parse().ok()?).ok();
    let invalid =
        || Error::Invalid(format!("{VARIABLE} is `{}`, and not off or a number of seconds", text.trim()));
    match text.trim() {
        "" => Ok(Some(DEFAULT_LIMIT)),
        "off" => Ok(None),
        number => seconds(number).map(Some).ok_or_else(invalid),
    }
}

/// The time that the work so far has taken, or `None` once the notice has been given.
struct Stopwatch(Mutex<Option<Duration>>);

impl Stopwatch {
    const fn new() -> Self {
        Self(Mutex::new(Some(Duration::ZERO)))
    }

    /// Runs `work`. Another thread calls `say` as the total reaches `limit`, if that has not been done before.
    fn time<T>(&self, limit: Duration, say: impl Fn(Duration) + Sync, work: impl FnOnce() -> T) -> T {
        let (Some(before), start) = (*locked(&self.0), Instant::now()) else { return work() };
        let say_once = |spent| {
            let is_first = locked(&self.0).take().is_some();
            is_first.then(|| say(spent));
        };
        let result = thread::scope(|scope| {
            let (_running, ended) = mpsc::channel::<()>();
            // With no thread to be had, the notice only comes later.
            _ = thread::Builder::new().spawn_scoped(scope, move || {
                if ended.recv_timeout(limit.saturating_sub(before)) == Err(RecvTimeoutError::Timeout) {
                    say_once(limit.max(before));
                }
            });
            work()
        });
        if let Some(spent) = self.add(start.elapsed()).filter(|&spent| spent >= limit) {
            say_once(spent);
        }
        result
    }

    fn add(&self, time: Duration) -> Option<Duration> {
        locked(&self.0).as_mut().map(|spent| {
            *spent += time;
            *spent
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn short_compiles_add_up_to_one_notice_during_the_wait() {
        let (stopwatch, (said, heard)) = (Stopwatch::new(), mpsc::channel());
        let say = |spent| said.send(spent).unwrap();
        stopwatch.time(HOUR, say, || ());
        assert!(heard.try_recv().is_err());
        let first = stopwatch.add(Duration::ZERO).unwrap();
        assert!(first > Duration::ZERO);

        stopwatch.add(HOUR - first - Duration::from_millis(1));
        // This work ends only when the notice comes.
        assert_eq!(stopwatch.time(HOUR, say, || heard.recv_timeout(Duration::from_secs(60))), Ok(HOUR));
        stopwatch.time(Duration::ZERO, say, || ());
        assert!(heard.try_recv().is_err());
    }

    #[test]
    fn the_limit_is_off_or_seconds() {
        let limits = ["", " off ", "0.5"].map(|text| parse_limit(text).unwrap());
        assert_eq!(limits, [Some(Duration::from_secs(10)), None, Some(Duration::from_millis(500))]);
        for wrong in ["-1", "nan", "10s", "never"] {
            assert!(
                parse_limit(wrong).unwrap_err().to_string().contains(&format!("{VARIABLE} is `{wrong}`"))
            );
        }
    }
}
