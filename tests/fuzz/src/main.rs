//! One target under libFuzzer. `infra/tools/fuzz.sh` builds and runs it.

#![no_main]

use std::{env, fs, io, process, sync::LazyLock};

use purser_fuzz::{TARGETS, Target};

/// Without a known name, the program lists the names.
static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("PURSER_FUZZ_TARGET").ok();
    TARGETS.iter().find(|it| Some(it.name) == name.as_deref()).unwrap_or_else(|| {
        TARGETS.iter().for_each(|it| println!("{}", it.name));
        process::exit(if name.is_some() { 2 } else { 0 })
    })
});

/// Writes the seeds and the dictionary into the present folder, before libFuzzer reads them.
fn prepare(target: &Target) -> io::Result<()> {
    fs::create_dir_all("corpus")?;
    for (number, seed) in (target.seeds)().iter().enumerate() {
        fs::write(format!("corpus/seed-{number}"), seed)?;
    }
    let escaped = |word: &str| String::from_iter(word.bytes().map(|it| format!("\\x{it:02x}")));
    let words = target.words().into_iter().map(|word| format!("\"{}\"\n", escaped(word)));
    fs::write("words", String::from_iter(words))
}

libfuzzer_sys::fuzz_target!(
    init: {
        // libFuzzer's hook would also abort on the CEL interpreter's panics, which purser catches.
        drop(std::panic::take_hook());
        if let Err(error) = prepare(&TARGET) {
            eprintln!("the seeds cannot be written: {error}");
            process::exit(2);
        }
    },
    |input: &[u8]| {
        (TARGET.check)(input);
    }
);
