//! What docs/architecture.md says about the code is true.

use std::fs;
use std::path::{Path, PathBuf};

use crate::support::project;

fn page() -> String {
    fs::read_to_string(project("docs/architecture.md")).unwrap()
}

fn rust_files(folder: &Path) -> Vec<PathBuf> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder).unwrap() {
        let path = entry.unwrap().path();
        if path.is_dir() {
            files.extend(rust_files(&path));
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            files.push(path);
        }
    }
    files
}

#[test]
fn every_path_in_the_architecture_page_exists() {
    let page = page();
    let in_backticks = page.split('`').skip(1).step_by(2);
    let is_path = |text: &&str| ["src/", "migrations/", "tests/"].iter().any(|folder| text.starts_with(folder));
    let paths = Vec::from_iter(in_backticks.filter(is_path));
    assert!(paths.len() > 50, "only {} paths were found", paths.len());
    for path in paths {
        assert!(project(path).exists(), "{path} does not exist");
    }
}

#[test]
fn imports_run_down_the_architecture_page_s_table_of_folders() {
    let page = page();
    let rows = page.lines().filter_map(|line| line.strip_prefix("| `src/")?.split_once("` |"));
    let layers = Vec::from_iter(rows.map(|(folder, _)| folder));
    assert_eq!((layers.first(), layers.last()), (Some(&"cli"), Some(&"model")));
    for (depth, layer) in layers.iter().enumerate() {
        for file in rust_files(&project("src").join(layer)) {
            let text = fs::read_to_string(&file).unwrap();
            for line in text.lines().filter(|line| !line.trim_start().starts_with("//")) {
                for higher in &layers[..depth] {
                    assert!(!line.contains(&format!("crate::{higher}::")), "{} uses {higher}: {line}", file.display());
                }
            }
        }
    }
}
