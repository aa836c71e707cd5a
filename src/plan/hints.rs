//! A tool's annotations, and the risk classes that they put it in.

use crate::config::Risk;
use crate::wire::Json;

/// The default is a tool without annotations.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Hints {
    pub read_only: bool,
    /// `None` if the hint is left out. The specification's default for both of these is true.
    pub destructive: Option<bool>,
    pub open_world: Option<bool>,
}

impl Hints {
    /// Reads a tool's `annotations`. A hint that is not a boolean counts as left out.
    pub(crate) fn of(annotations: Json<'_>) -> Self {
        let hint = |name| serde_json::from_slice::<bool>(annotations.get(name).raw()).ok();
        Self {
            read_only: hint("readOnlyHint") == Some(true),
            destructive: hint("destructiveHint"),
            open_world: hint("openWorldHint"),
        }
    }

    /// The annotations that put a tool in this class and no other.
    pub(crate) fn of_class(class: Risk) -> Self {
        Self {
            read_only: class == Risk::Read,
            destructive: Some(class == Risk::Destructive),
            open_world: Some(class == Risk::External),
        }
    }

    pub(super) fn class(self) -> Risk {
        match (self.read_only, self.destructive, self.open_world) {
            (true, _, _) => Risk::Read,
            (_, Some(true), _) => Risk::Destructive,
            (_, _, Some(true)) => Risk::External,
            _ => Risk::Write,
        }
    }

    /// Whether the tool is in this class by the specification's default for a missing hint.
    pub(super) fn defaults_to(self, class: Risk) -> bool {
        !self.read_only
            && match class {
                Risk::Destructive => self.destructive.is_none(),
                Risk::External => self.open_world.is_none(),
                Risk::Read | Risk::Write => false,
            }
    }
}
