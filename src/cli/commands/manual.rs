//! The man page and shell completions, made from the same definition as `--help`.

use clap::Command;
use clap_complete::Shell;
use clap_mangen::Man;

use crate::cli::{Failure, output};

pub(in crate::cli) fn man(all: &Command) -> Result<(), Failure> {
    let mut page = Vec::new();
    render_man(all, &mut page).map_err(Failure::failed)?;
    output::print(page)
}

/// One page for everything: each command's options and examples become a subsection.
fn render_man(all: &Command, page: &mut Vec<u8>) -> std::io::Result<()> {
    let mut root = visible(all).disable_help_subcommand(true);
    root.build();
    let man = Man::new(root.clone());
    man.render_title(page)?;
    man.render_name_section(page)?;
    man.render_synopsis_section(page)?;
    man.render_options_section(page)?;
    page.extend(examples(&root).bytes());
    page.extend(b".SH COMMANDS\n");
    for command in root.get_subcommands() {
        let man = Man::new(command.clone());
        let mut parts = Vec::new();
        man.render_synopsis_section(&mut parts)?;
        man.render_description_section(&mut parts)?;
        man.render_options_section(&mut parts)?;
        let body = String::from_utf8_lossy(&parts);
        page.extend(format!(".SS {}\n", command.get_name()).bytes());
        for line in body.lines() {
            page.extend(if line.starts_with(".SH") { ".PP" } else { line }.bytes());
            page.push(b'\n');
        }
        page.extend(examples(command).bytes());
    }
    man.render_version_section(page)
}

fn examples(command: &Command) -> String {
    command.get_after_help().map_or_else(String::new, |text| {
        let text = text.to_string().replace('\\', "\\e").replace('-', "\\-");
        format!(".PP\n.nf\n{text}\n.fi\n")
    })
}

pub(in crate::cli) fn completions(all: &Command, shell: Shell) -> Result<(), Failure> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut visible(all), "mcp-valet", &mut script);
    output::print(script)
}

/// The definition without its hidden commands, which completions would otherwise offer.
fn visible(all: &Command) -> Command {
    Command::new("mcp-valet")
        .version(env!("CARGO_PKG_VERSION"))
        .about(all.get_about().cloned().unwrap_or_default())
        .after_help(all.get_after_help().cloned().unwrap_or_default())
        .subcommands(
            all.get_subcommands()
                .filter(|command| !command.is_hide_set())
                .cloned(),
        )
}
