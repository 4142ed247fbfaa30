//! On whose behalf a request goes to a cloud: that decides its place in the queue for allowance, and who hears of the wait.
//!
//! The requester belongs to the task, since all runs of an account share the clients through which it would have to pass.

use std::convert::Infallible;
use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::sleep;

/// How soon a request that waits learns that its requester's rank has risen.
const LOOK_AGAIN: Duration = Duration::from_secs(2);

tokio::task_local! {
    static CURRENT: Requester;
}

/// Who goes first while allowance is scarce: the highest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    /// A rule's run that is still making its checks.
    Rule,
    /// A rule's run that holds its pool's slot, so that others wait for it.
    Admitted,
    /// Everyone else, and any run that has begun to change its server.
    First,
}

impl Rank {
    pub const ALL: [Self; 3] = [Self::Rule, Self::Admitted, Self::First];
}

#[derive(Clone)]
pub struct Requester {
    rank: Arc<dyn Fn() -> Rank + Send + Sync>,
    /// How many of its requests wait for allowance.
    waits: watch::Sender<usize>,
}

struct Wait<'a>(&'a Requester);

impl Requester {
    pub fn new(rank: impl Fn() -> Rank + Send + Sync + 'static) -> Self {
        Self { rank: Arc::new(rank), waits: watch::Sender::new(0) }
    }

    /// Outside any [`Self::scope`], one of the first rank that nobody listens to.
    pub fn current() -> Self {
        CURRENT.try_with(Self::clone).unwrap_or_else(|_| Self::new(|| Rank::First))
    }

    /// Makes this the requester of every request that `work` makes.
    pub fn scope<F: Future>(&self, work: F) -> impl Future<Output = F::Output> + use<F> {
        CURRENT.scope(self.clone(), work)
    }

    pub fn rank(&self) -> Rank {
        (self.rank)()
    }

    /// Runs `ask` for the requester's rank, and anew if that rises before the answer.
    pub async fn at_its_rank<F: Future>(&self, ask: impl Fn(Rank) -> F) -> F::Output {
        loop {
            let rank = self.rank();
            let risen = async {
                if rank == Rank::First {
                    pending::<()>().await;
                }
                while self.rank() <= rank {
                    sleep(LOOK_AGAIN).await;
                }
            };
            tokio::select! { biased; answer = ask(rank) => return answer, () = risen => {} }
        }
    }

    /// The requester counts as waiting for allowance until `wait` is over.
    pub async fn waiting<F: Future>(&self, wait: F) -> F::Output {
        self.waits.send_modify(|waits| *waits += 1);
        let _wait = Wait(self);
        wait.await
    }

    /// Until `answer` comes, the requester waits for allowance whenever `shared` does, which asks for it and for others.
    pub async fn behind<F: Future>(&self, shared: &Self, answer: F) -> F::Output {
        tokio::select! { biased; answer = answer => answer, never = self.wait_with(shared) => match never {} }
    }

    pub async fn until_waiting(&self) {
        self.waits.subscribe().wait_for(|waits| *waits > 0).await.map(drop).ok();
    }

    pub async fn until_served(&self) {
        self.waits.subscribe().wait_for(|waits| *waits == 0).await.map(drop).ok();
    }

    async fn wait_with(&self, shared: &Self) -> Infallible {
        loop {
            shared.until_waiting().await;
            self.waiting(shared.until_served()).await;
        }
    }
}

impl Drop for Wait<'_> {
    fn drop(&mut self) {
        self.0.waits.send_modify(|waits| *waits -= 1);
    }
}
