//! Which of a host's roots its server may be told of.
//!
//! A server takes a root for a folder of its own machine. Some, such as the official file server, then open
//! that folder in place of those that the operator chose.

use std::{
    path::{Component, Path, PathBuf},
    sync::atomic::{AtomicBool, Ordering},
};

use keryx_node::{Code, Result};
use reqwest::Url;
use serde_json::Value;

use super::params::drop_lookalikes;
use crate::backend::Backend;

pub(super) struct Roots {
    /// `None` for any root.
    folders: Option<Vec<PathBuf>>,
    has_withheld: AtomicBool,
}

impl Roots {
    pub(super) fn new(backend: &Backend) -> Result<Self> {
        let given = backend.roots.as_deref().unwrap_or_default();
        let is_any = given.iter().any(|folder| folder == "*");
        if let Some(folder) = given.iter().find(|folder| *folder != "*" && !Path::new(folder).is_absolute()) {
            return Err(
                Code::InvalidInput.because(format_args!("the root {folder:?} must be a whole path, or '*'"))
            );
        }
        let folders = if is_any { None } else { Some(given.iter().map(Into::into).collect()) };
        Ok(Self { folders, has_withheld: false.into() })
    }

    pub(super) fn warning(&self) -> Option<String> {
        let warning = "has kept a host's roots from its MCP server; `keryx agent update NAME --roots FOLDER` allows those within a folder";
        self.has_withheld.load(Ordering::Relaxed).then(|| warning.into())
    }

    /// Takes the other roots out of any answer of a host.
    pub(super) fn narrow(&self, answer: &mut Value) {
        let Some(folders) = &self.folders else { return };
        drop_lookalikes(answer);
        let Some(Value::Array(roots)) = answer.get_mut("roots") else { return };
        roots.retain_mut(|root| {
            drop_lookalikes(root);
            let Some(uri) = root["uri"].as_str().and_then(|uri| within(folders, uri)) else {
                self.has_withheld.store(true, Ordering::Relaxed);
                return false;
            };
            root["uri"] = uri.as_str().into();
            true
        });
    }
}

/// The root with its links resolved, so that no server can read it as another.
fn within(folders: &[PathBuf], uri: &str) -> Option<Url> {
    let url = Url::parse(uri).ok().filter(|url| url.scheme() == "file" && !folders.is_empty())?;
    let path = url.to_file_path().ok()?;
    if path.components().any(|part| part == Component::ParentDir) {
        return None;
    }
    let path = path.canonicalize().ok()?;
    let mut allowed = folders.iter().filter_map(|folder| folder.canonicalize().ok());
    allowed.any(|folder| path.starts_with(folder)).then(|| Url::from_file_path(&path).ok())?
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_root_that_really_lies_in_an_allowed_folder_passes() {
        let temporary = tempfile::tempdir().unwrap();
        let top = temporary.path().canonicalize().unwrap();
        for folder in ["open/my work", "opened", "secret"] {
            std::fs::create_dir_all(top.join(folder)).unwrap();
        }
        std::os::unix::fs::symlink(top.join("secret"), top.join("open/link")).unwrap();
        let passed = |path: &str| within(&[top.join("open")], &format!("file://{}/{path}", top.display()));
        assert!(passed("open/my%20work?/../../secret").unwrap().as_str().ends_with("/open/my%20work"));
        for path in ["", "opened", "open/link", "open/../secret", "open/..%2Fsecret", "open/none"] {
            assert_eq!(passed(path), None, "{path}");
        }
    }
}
