//! A rate limit over a sliding window.

use std::collections::VecDeque;
use std::time::Duration;

/// When each admitted request leaves the window.
#[derive(Default)]
pub(crate) struct Window(VecDeque<Duration>);

impl Window {
    /// Counts one request, or says in how many whole seconds there is room for it.
    pub fn admit(&mut self, now: Duration, limit: u32, length: Duration) -> Result<(), u64> {
        while self.0.pop_front_if(|leaves| *leaves <= now).is_some() {}
        if self.0.len() >= limit as usize {
            return Err(self.0.front().map_or(length, |leaves| *leaves - now).as_secs_f64().ceil() as u64);
        }
        self.0.push_back(now + length);
        Ok(())
    }
}
