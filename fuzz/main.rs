//! libFuzzer on the reader that `FUZZ_TARGET` names. Start it with `fuzz/run`.
#![no_main]

mod readers;

use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs};

use readers::Reader;

static TARGET: LazyLock<Reader> = LazyLock::new(|| {
    let (wanted, names) = (env::var("FUZZ_TARGET").unwrap_or_default(), readers::ALL.map(|it| it.name));
    let found = readers::ALL.into_iter().find(|reader| reader.name == wanted);
    found.unwrap_or_else(|| panic!("there is no target {wanted:?}; name one of {names:?}"))
});

fn sow_corpus() {
    let corpus = Path::new("corpus").join(TARGET.name);
    fs::create_dir_all(&corpus).unwrap();
    for (index, sample) in (TARGET.samples)().iter().enumerate() {
        fs::write(corpus.join(format!("sample-{index}")), sample).unwrap();
    }
}

libfuzzer_sys::fuzz_target!(init: sow_corpus(), |input: &[u8]| {
    (TARGET.read)(input);
});
