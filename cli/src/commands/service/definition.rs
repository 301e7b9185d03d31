//! The text of a systemd unit, and of a launchd property list.

use std::collections::BTreeMap;

use keryx_node::{Code, Result};

/// What a service runs.
pub(super) struct Definition {
    pub(super) program: String,
    pub(super) arguments: Vec<String>,
    pub(super) home: String,
    /// The `PATH`, on which skills' programs are found, and the settings that are no arguments.
    pub(super) variables: BTreeMap<String, String>,
}

impl Definition {
    pub(super) fn systemd_unit(&self) -> Result<String> {
        self.ensure_one_line_each()?;
        if self.program.contains(['"', '\'', '\\']) {
            return Err(Code::InvalidInput.because(format_args!(
                "systemd runs no program with a quote or a backslash in its path; move {}",
                self.program
            )));
        }
        // Variables are replaced in the arguments, and nowhere else.
        let arguments: Vec<_> = self.arguments.iter().map(|word| quoted(&word.replace('$', "$$"))).collect();
        let arguments = arguments.join(" ");
        let program = quoted(&self.program);
        let variables: String = self
            .variables
            .iter()
            .map(|(name, value)| format!("Environment={}\n", quoted(&format!("{name}={value}"))))
            .collect();
        let home = self.home.replace('%', "%%");
        Ok(format!(
            "\
# Written by `keryx service install`, which replaces it. Make your own changes with `systemctl --user edit`.
[Unit]
Description=Keryx node ({home})
# At boot, the home folder's disk or an address to listen on may come late.
StartLimitIntervalSec=0

[Service]
Type=exec
{variables}ExecStart={program} {arguments}
Restart=on-failure
RestartSec=5
# SIGTERM goes to the node alone, so that its skills' programs can finish their calls.
KillMode=mixed
# Longer than limits.drain_secs.
TimeoutStopSec=60

[Install]
WantedBy=default.target
"
        ))
    }

    pub(super) fn launchd_list(&self, label: &str) -> Result<String> {
        self.ensure_one_line_each()?;
        let words: String =
            [&self.program].into_iter().chain(&self.arguments).map(|word| xml(word)).collect();
        let label = xml(label);
        let variables: String =
            self.variables.iter().map(|(name, value)| format!("<key>{name}</key>{}", xml(value))).collect();
        let log = xml(&format!("{}/node.log", self.home));
        Ok(format!(
            r#"<?xml version="1.0" encoding="UTF-8"?>
<plist version="1.0">
<dict>
  <key>Label</key>{label}
  <key>ProgramArguments</key><array>{words}</array>
  <key>EnvironmentVariables</key><dict>{variables}</dict>
  <key>RunAtLoad</key><true/>
  <key>KeepAlive</key><dict><key>SuccessfulExit</key><false/></dict>
  <key>ExitTimeOut</key><integer>60</integer>
  <key>StandardErrorPath</key>{log}
</dict>
</plist>
"#
        ))
    }

    /// A line break would let a path add settings of its own.
    fn ensure_one_line_each(&self) -> Result<()> {
        let mut all =
            [&self.program, &self.home].into_iter().chain(&self.arguments).chain(self.variables.values());
        match all.find(|text| text.contains(char::is_control)) {
            Some(text) => Err(Code::InvalidInput
                .because(format_args!("a service cannot be given {text:?}, which has a control character"))),
            None => Ok(()),
        }
    }
}

/// One word, as systemd reads it.
fn quoted(word: &str) -> String {
    let word = word.replace('%', "%%");
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "/-_.,:=%".contains(c);
    if !word.is_empty() && word.chars().all(is_plain) {
        return word;
    }
    format!("\"{}\"", word.replace('\\', "\\\\").replace('"', "\\\""))
}

fn xml(text: &str) -> String {
    format!("<string>{}</string>", text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;"))
}
