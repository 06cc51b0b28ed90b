//! Each target on its seeds, on the inputs that once broke it, and on a few fixed mutations.

#![cfg(test)]

use std::{fs, panic, path::PathBuf};

use purser_fuzz::{TARGETS, Target};

const MUTATIONS: usize = 150;

fn run(target: &Target, input: &[u8]) -> Option<()> {
    panic::catch_unwind(|| (target.check)(input))
        .unwrap_or_else(|_| panic!("{} fails on \"{}\"", target.name, input.escape_ascii()))
}

#[test]
fn every_seed_meets_all_properties_and_no_mutation_breaks_one() {
    for target in &TARGETS {
        let (seeds, words, mut random) =
            ((target.seeds)(), target.words(), fastrand::Rng::with_seed(1));
        for seed in &seeds {
            assert!(run(target, seed).is_some(), "{} refuses {}", target.name, seed.escape_ascii());
        }
        for _ in 0..MUTATIONS {
            let mut input = random.choice(&seeds).unwrap().clone();
            for _ in 0..random.usize(1..4) {
                let start = random.usize(..=input.len());
                let end = input.len().min(start + random.usize(..3));
                input.splice(start..end, random.choice(&words).unwrap().bytes());
            }
            run(target, &input);
        }
    }
}

#[test]
fn what_once_failed_passes() {
    let failures = PathBuf::from(std::env::var_os("CARGO_MANIFEST_DIR").unwrap()).join("failures");
    for folder in fs::read_dir(failures).unwrap().map(Result::unwrap) {
        let target = TARGETS.iter().find(|it| folder.file_name() == it.name).unwrap();
        for file in fs::read_dir(folder.path()).unwrap() {
            run(target, &fs::read(file.unwrap().path()).unwrap());
        }
    }
}
