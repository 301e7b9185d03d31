//! `keryx completions` and `keryx man`.

use std::path::Path;

use clap_complete::Shell;
use keryx_io::file::io_error;
use keryx_node::Code;
use serde_json::json;

use crate::{
    args::Cli,
    output::{Outcome, Output},
};

pub(super) fn completions(output: Output, shell: Shell) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::described(), "keryx", &mut script);
    output.raw(&String::from_utf8_lossy(&script))
}

pub(super) fn man(output: Output, folder: Option<&Path>) -> Outcome {
    let Some(folder) = folder else {
        let mut page = Vec::new();
        clap_mangen::Man::new(Cli::described())
            .render(&mut page)
            .map_err(|error| Code::Internal.because(error))?;
        return output.raw(&String::from_utf8_lossy(&page));
    };
    std::fs::create_dir_all(folder)
        .and_then(|()| clap_mangen::generate_to(Cli::described(), folder))
        .map_err(|error| io_error(folder, error))?;
    output.item(&json!({"folder": folder.to_string_lossy()}), |_| {
        format!("Wrote the pages into {}.", folder.display())
    })
}
