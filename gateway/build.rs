//! Lists the console's files, so that each is compiled into the binary.

use std::{env, error::Error, fs, io, path::Path};

const FOLDER: &str = "console";
/// The folder's other files are for the linters.
const SERVED: [&str; 4] = ["html", "css", "svg", "js"];

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed={FOLDER}");
    let mut paths = Vec::new();
    find_served(Path::new(FOLDER), &mut paths)?;
    paths.sort();
    let mut rows = String::new();
    for path in paths {
        let name = &path[FOLDER.len() + 1..];
        rows +=
            &format!("({name:?}, include_str!(concat!(env!(\"CARGO_MANIFEST_DIR\"), \"/\", {path:?}))),\n");
    }
    fs::write(Path::new(&env::var("OUT_DIR")?).join("console_files.rs"), format!("&[\n{rows}]\n"))?;
    Ok(())
}

fn find_served(folder: &Path, found: &mut Vec<String>) -> io::Result<()> {
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        if path.is_dir() {
            find_served(&path, found)?;
        } else if path.extension().is_some_and(|kind| SERVED.iter().any(|served| kind == *served)) {
            found.push(path.to_string_lossy().into_owned());
        }
    }
    Ok(())
}
