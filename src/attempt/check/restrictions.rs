//! For `check`: holds a server's restrictions against the tools that it really has.

use std::collections::HashSet;

use crate::config::{Decision, Target, Test};
use crate::hosted::Tool;
use crate::plan::{Fit, Granted, fit};

/// The rule that decides a tool, and the restrictions that may lower that.
pub(in crate::attempt) fn with_restrictions(granted: &Granted, tool: &Tool) -> String {
    let policy = granted.policy();
    let verdict = policy.tool(&tool.real_name, tool.hints);
    let mut words = verdict.rule.to_string();
    if verdict.decision != Decision::Deny {
        for block in policy.restrictions(&tool.real_name, tool.hints) {
            words += &format!("; {}, else {}", block.describe(), block.written.otherwise);
        }
    }
    words
}

pub(in crate::attempt) fn examine(
    granted: &Granted,
    tools: &[Tool],
    problems: &mut Vec<String>,
    warnings: &mut Vec<String>,
) {
    let policy = granted.policy();
    for block in policy.all_restrictions() {
        let at = format!("{}: {}", granted.server().slug, block.name);
        let (mut used, mut covered) = (HashSet::new(), Vec::new());
        for tool in tools {
            let entries = policy.entries_for(block, &tool.real_name, tool.hints);
            let decision = policy.tool(&tool.real_name, tool.hints).decision;
            if !entries.is_empty() && decision != Decision::Deny {
                covered.push(tool);
            }
            used.extend(entries);
        }
        for entry in &block.written.tools {
            if !used.contains(entry.as_str()) && !matches!(Target::of(entry), Target::Risk(_)) {
                problems.push(format!(
                    "{at}: {entry:?} matches no tool, so it restricts nothing; correct it or remove it"
                ));
            }
        }
        for condition in &block.written.args {
            let name = &condition.name;
            let fits = covered.iter();
            let fits =
                fits.map(|tool| (&tool.name, fit(condition, &tool.definition["inputSchema"])));
            let fits = Vec::from_iter(fits);
            // Tools may share a block for an argument that only some of them have.
            let may_lack = condition.optional || matches!(condition.test, Test::Absent);
            let excused = may_lack && fits.iter().any(|(_, fit)| *fit == Fit::Fits);
            for (tool, fit) in fits {
                match fit {
                    Fit::Fits => {}
                    Fit::Lacks(_) | Fit::Unknown if excused => {}
                    Fit::Unknown => warnings.push(format!(
                        "{at}: the inputSchema of {tool} does not say whether it has the argument {name}"
                    )),
                    Fit::Lacks(names) => problems.push(format!(
                        "{at}: the tool {tool} has no argument {name} (it has: {}); correct the \
                         name, or take the tool out of the block",
                        if names.is_empty() { "none".into() } else { names.join(", ") }
                    )),
                    Fit::CannotMatch(taken) => problems.push(format!(
                        "{at}: {name} must be {}, but the tool {tool} takes {taken} there; correct the value",
                        condition.test
                    )),
                }
            }
        }
    }
}
