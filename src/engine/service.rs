use async_trait::async_trait;

use super::Engine;
use crate::api::{
    AccountStatus, Control, Error, Freeze, PoolStatus, Run, RunPage, RunQuery, RunStream, ScheduleStatus, ServerStatus,
    Service, Submission, Submitted,
};

#[async_trait]
impl Service for Engine {
    async fn submit(&self, submission: Submission) -> Result<Submitted, Error> {
        // A caller that goes away must not stop this between its writes.
        let engine = self.clone();
        let submit =
            self.0.stopped.clone().run_until_cancelled_owned(async move { engine.submit_request(submission).await });
        let submitted = self.0.tasks.spawn(submit).await.ok().flatten();
        submitted.unwrap_or_else(|| Err(Error::Unavailable("rekindle is shutting down; send the request again".into())))
    }

    async fn preview(&self, mut submission: Submission) -> Result<Run, Error> {
        let mut input = submission.input.take();
        if let Some(fields) = input.as_object_mut() {
            fields.insert("dry_run".into(), true.into());
        }
        let draft = self.draft(rekindle_actions::find(&submission.action)?.parse(input)?, &submission)?;
        Ok(self.rehearse(draft).await.view(None, false))
    }

    async fn run(&self, id: &str) -> Result<Run, Error> {
        Ok(self.view(&self.record(id).await?).await)
    }

    async fn runs(&self, query: RunQuery) -> Result<RunPage, Error> {
        self.list(query).await
    }

    async fn follow(&self, id: &str) -> Result<RunStream, Error> {
        self.follow_run(id).await
    }

    async fn control(&self, id: &str, control: Control, by: &str) -> Result<Run, Error> {
        self.apply_control(id, control, by).await
    }

    async fn resume(&self, id: Option<&str>) -> Result<Vec<Run>, Error> {
        self.resume_runs(id).await
    }

    async fn status(&self, pool: Option<&str>) -> Result<Vec<ServerStatus>, Error> {
        self.server_statuses(pool).await
    }

    async fn pools(&self) -> Result<Vec<PoolStatus>, Error> {
        self.pool_statuses().await
    }

    async fn reset_pool(&self, name: &str, by: &str) -> Result<PoolStatus, Error> {
        self.reset(name, by).await
    }

    async fn schedules(&self) -> Result<Vec<ScheduleStatus>, Error> {
        self.schedule_statuses().await
    }

    async fn accounts(&self) -> Result<Vec<AccountStatus>, Error> {
        Ok(self.0.accounts.statuses())
    }

    async fn freeze(&self) -> Result<Freeze, Error> {
        self.frozen().await
    }

    async fn set_freeze(&self, frozen: bool, by: &str) -> Result<Freeze, Error> {
        self.switch_freeze(frozen, by).await
    }

    async fn close(&self) {
        self.shut_down().await;
    }
}
