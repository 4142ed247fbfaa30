//! What a request wants a server to have.

use super::{Build, Server};
use crate::input::InputError;
use crate::user_data::{Delivery, UserData};

/// As the input gives it, before any server is known.
#[derive(Clone, Default)]
pub(crate) struct Wanted {
    pub build: Build,
    pub user_data: Option<UserData>,
}

/// The only form in which handlers and clouds see it. It holds user data, so it has no `Debug`.
pub(crate) struct WantedForServer {
    pub build: Build,
    pub user_data: Option<UserData>,
    /// The user data in the form that this server's cloud is sent.
    pub user_data_to_send: Option<String>,
}

impl Wanted {
    /// For an action that builds a server: its user data is one of the build fields.
    pub(crate) fn built_from(build: Build, user_data: Option<UserData>) -> Self {
        Self { build: build.field("user_data", user_data.as_ref().map(UserData::revision)), user_data }
    }

    /// Called once, when the target has been read. Whatever depends on the server belongs here.
    pub(crate) fn for_server(&self, server: &Server, delivery: Delivery) -> Result<WantedForServer, InputError> {
        let to_send = self.user_data.as_ref().map(|user_data| user_data.to_send(delivery)).transpose();
        let user_data_to_send =
            to_send.map_err(|problem| InputError::new(format!("for {}, {problem}", server.title())))?;
        Ok(WantedForServer { build: self.build.clone(), user_data: self.user_data.clone(), user_data_to_send })
    }
}
