use super::Hetzner;
use super::command::Command;
use crate::cloud::Operation;
use crate::model::{Effect, Proof, Stop};
use crate::run::Permit;

impl Hetzner {
    /// Returns once the action has succeeded. Whether the server then is on or off is the caller's to observe.
    pub(crate) async fn power(&self, ctx: &Permit<'_>, operation: Operation) -> Result<Proof, Stop> {
        let (path, command, effect) = match operation {
            Operation::On => ("poweron", "start_server", Effect::Minor),
            Operation::Off => ("poweroff", "stop_server", Effect::Disrupt),
            Operation::Shutdown => ("shutdown", "shutdown_server", Effect::Disrupt),
            Operation::Reboot => ("reboot", "reboot_server", Effect::Disrupt),
            Operation::Reset => ("reset", "reset_server", Effect::Disrupt),
        };
        self.perform(ctx, Command::new(operation.step(), path, command, effect)).await?;
        // A reboot is an ACPI signal, and its action succeeds even if the guest ignores it.
        Ok(if operation == Operation::Reboot { Proof::Accepted } else { Proof::Api })
    }
}
