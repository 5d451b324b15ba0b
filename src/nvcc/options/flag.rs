//! Groups the words of a command line into flags, by the table of options.

use super::table::{InGcc, NvccOption, Product, Row, TABLE, Tool, ValueForm};

/// A word without its dashes and its value. It is empty for a word that is no option.
fn name_of(word: &str) -> &str {
    let name = word.strip_prefix('-').unwrap_or_default().trim_start_matches('-');
    name.split(['=', ' ']).next().unwrap_or(name)
}

/// Whether a word is an option of nvcc's whose value is the next word.
pub(crate) fn awaits_value(word: &str) -> bool {
    !word.contains(['=', ' ']) && Row::named(name_of(word)).is_some_and(|row| row.value != ValueForm::NoValue)
}

/// The compiler that a command line is for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Dialect {
    Nvcc,
    Gcc,
}

impl Dialect {
    fn has(self, row: &Row) -> bool {
        self == Self::Nvcc || row.in_gcc == InGcc::Same
    }

    /// Whether `value` may follow a row's short name directly.
    fn joins(self, row: &Row, value: &str) -> bool {
        match row.value {
            ValueForm::NoValue => false,
            ValueForm::Separate => self == Self::Gcc,
            ValueForm::Joined => true,
            ValueForm::JoinedNumber => value.parse::<u32>().is_ok(),
        }
    }

    /// The row of a word, and where in the word its value starts.
    fn look_up(self, word: &str) -> Option<(&'static Row, Option<usize>)> {
        if let Some(row) = Row::named(name_of(word)) {
            return self.has(row).then(|| (row, word.find('=').map(|at| at + 1)));
        }
        let rest = word.strip_prefix('-')?;
        let starts_it = |row: &&Row| rest.strip_prefix(row.short).is_some_and(|value| self.joins(row, value));
        let row = TABLE.iter().filter(|row| self.has(row)).find(starts_it)?;
        Some((row, Some(1 + row.short.len())))
    }

    fn parse(self, words: impl IntoIterator<Item = impl Into<String>>) -> Vec<NvccFlag> {
        let mut words = words.into_iter().map(Into::into);
        let mut flags = Vec::new();
        while let Some(word) = words.next() {
            let (row, value_start) = self.look_up(&word).unzip();
            let next_word = if row.is_some() && awaits_value(&word) { words.next() } else { None };
            flags.push(NvccFlag { word, next_word, row, value_start: value_start.flatten() });
        }
        flags
    }
}

/// One word of a command line, with the next if that is its value.
///
/// A word that is not in the table, such as an input file or an option for gcc, is a flag by itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct NvccFlag {
    word: String,
    next_word: Option<String>,
    row: Option<&'static Row>,
    value_start: Option<usize>,
}

impl NvccFlag {
    /// Groups a command line of nvcc's into flags.
    pub fn parse(words: impl IntoIterator<Item = impl Into<String>>) -> Vec<Self> {
        Dialect::Nvcc.parse(words)
    }

    /// Groups a command line of gcc's. Only the options that the two share are recognised.
    pub fn parse_for_gcc(words: impl IntoIterator<Item = impl Into<String>>) -> Vec<Self> {
        Dialect::Gcc.parse(words)
    }

    /// The command line of some flags.
    pub fn command_line<'a>(flags: impl IntoIterator<Item = &'a Self>) -> Vec<String> {
        flags.into_iter().flat_map(Self::words).map(String::from).collect()
    }

    /// Whether an option is among some flags.
    pub fn include(flags: &[Self], option: NvccOption) -> bool {
        flags.iter().any(|flag| flag.is(option))
    }

    /// The value of the last use of an option, which is the one that counts.
    pub fn last_value(flags: &[Self], option: NvccOption) -> Option<&str> {
        flags.iter().rfind(|flag| flag.is(option))?.value()
    }

    /// Whether some flags ask for relocatable device code, which needs a device link.
    pub fn are_relocatable(flags: &[Self]) -> bool {
        Self::last_value(flags, NvccOption::RelocatableDeviceCode) == Some("true")
            || Self::include(flags, NvccOption::DeviceCompile)
            || Self::include(flags, NvccOption::LinkTimeOptimization)
    }

    /// What it means, if it is in the table.
    pub fn option(&self) -> Option<NvccOption> {
        self.row.map(|row| row.option)
    }

    pub fn is(&self, option: NvccOption) -> bool {
        self.option() == Some(option)
    }

    /// The first word, as it was written.
    pub fn spelling(&self) -> &str {
        &self.word
    }

    /// Its name as it was written, without dashes.
    pub fn name(&self) -> &str {
        name_of(&self.word)
    }

    pub fn value(&self) -> Option<&str> {
        self.next_word.as_deref().or_else(|| Some(&self.word[self.value_start?..]))
    }

    pub fn words(&self) -> impl Iterator<Item = &str> {
        [self.word.as_str()].into_iter().chain(self.next_word.as_deref())
    }

    /// Whether it is an input file, or `-` for the standard input.
    pub fn is_input(&self) -> bool {
        !self.word.starts_with('-') || self.word == "-"
    }

    pub(super) fn takes_value(&self) -> bool {
        self.row.is_some_and(|row| row.value != ValueForm::NoValue)
    }

    /// Whether it has the wrong number of dashes, lacks its value, or has one that it does not take.
    pub fn is_malformed(&self) -> bool {
        let Some(row) = self.row else { return false };
        let is_spelt_right = match self.word.strip_prefix("--") {
            Some(rest) => rest.split('=').next() == Some(row.long),
            None => self.word[1..].split('=').next() == Some(row.short) || Row::named(self.name()).is_none(),
        };
        !is_spelt_right || self.takes_value() != self.value().is_some() || self.value() == Some("")
    }

    /// Whether it is one of those that choose the images.
    pub fn chooses_images(&self) -> bool {
        matches!(self.option(), Some(NvccOption::GenerateCode | NvccOption::GpuArchitecture | NvccOption::GpuCode))
    }

    /// Whether it steers nvcc itself in a way that cukiln decides for its own projects.
    pub fn is_decided_by_cukiln(&self) -> bool {
        use NvccOption::*;
        let is_among_them = matches!(
            self.option(),
            Some(
                Makes(Product::Object)
                    | DeviceCompile
                    | RelocatableDeviceCode
                    | Keep
                    | Threads
                    | OptionsFile
                    | HostCompiler
            )
        );
        is_among_them || self.chooses_images()
    }

    /// Whether it says how a fatbin is packed.
    pub fn steers_packing(&self) -> bool {
        matches!(
            self.option(),
            Some(NvccOption::CompressMode | NvccOption::Packing | NvccOption::PassOn(Tool::Fatbinary))
        )
    }

    /// The words that it hands to the host compiler, with lists taken apart.
    pub fn host_words(&self) -> impl Iterator<Item = &str> {
        let for_host = match self.option() {
            Some(NvccOption::PassOn(Tool::HostCompiler)) => self.value(),
            None => Some(self.spelling()),
            Some(_) => None,
        };
        for_host.into_iter().flat_map(|list| list.split([',', ' ', '\'', '"']))
    }

    /// Whether it has the preprocessor drop its line markers, which are all that shows nvcc a source's headers.
    pub fn drops_line_markers(&self) -> bool {
        self.host_words().any(|word| matches!(word, "-P" | "--no-line-commands"))
    }

    pub(super) fn is_refused_by_gcc(&self) -> bool {
        self.row.is_some_and(|row| row.in_gcc == InGcc::Refused || matches!(row.option, NvccOption::PassOn(_)))
    }

    /// Whether gcc can be given it directly, in a response file. nvcc would hand it over on a shell line.
    pub fn can_bypass_nvcc(&self) -> bool {
        (self.is(NvccOption::Define) || self.is(NvccOption::IncludePath)) && !self.word.starts_with("--")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::NvccOption::*;
    use super::*;

    #[test]
    fn each_spelling_gives_its_option_and_value() {
        for (words, option, value) in [
            (&["-DA=1"][..], Some(Define), Some("A=1")),
            (&["-D", "A=1"], Some(Define), Some("A=1")),
            (&["--define-macro=A=1"], Some(Define), Some("A=1")),
            (&["-O2"], Some(Optimize), Some("2")),
            (&["--optimize", "2"], Some(Optimize), Some("2")),
            (&["-t8"], Some(Threads), Some("8")),
            (&["-Xptxas", "-O1"], Some(PassOn(Tool::Other)), Some("-O1")),
            (&["--std=c++20"], Some(Standard), Some("c++20")),
            (&["-dc"], Some(DeviceCompile), None),
            (&["-Ofc=max"], Some(Other), Some("max")),
            (&["-lineinfo"], Some(Other), None),
            (&["-lcuda"], Some(Library), Some("cuda")),
            (&["-maxrregcount", "64"], Some(Other), Some("64")),
            (&["-march=native"], None, None),
            (&["-ofile"], None, None),
            (&["keep"], None, None),
        ] {
            let flags = NvccFlag::parse(words.iter().copied());
            assert_eq!((flags.len(), flags[0].option(), flags[0].value()), (1, option, value), "{words:?}");
            assert!(!flags[0].is_malformed(), "{words:?}");
        }
        for word in ["--arch=sm_80", "-compile", "-o", "-o=", "-c=1", "---x=cu"] {
            assert!(NvccFlag::parse([word])[0].is_malformed(), "{word}");
        }
    }

    #[test]
    fn gcc_joins_more_values_and_awaits_fewer() {
        let flags = NvccFlag::parse_for_gcc(["-Werror", "-isystemdir", "-O", "-o", "a.o", "-lineinfo"]);
        let read: Vec<_> = flags.iter().map(|flag| (flag.option(), flag.value())).collect();
        assert_eq!(
            read,
            [(None, None), (Some(SystemInclude), Some("dir")), (None, None), (Some(Output), Some("a.o")), (None, None)]
        );
    }

    #[test]
    fn no_name_has_two_meanings() {
        for row in TABLE {
            for name in [row.long, row.short] {
                assert_eq!(Row::named(name).map(|found| (found.option, found.value)), Some((row.option, row.value)));
            }
        }
    }

    proptest! {
        #[test]
        fn grouping_keeps_every_word(words in prop::collection::vec("(-{0,2}(o|D|x|O|arch|c|é|Xptxas))?[= ]?.{0,3}", 0..8)) {
            for flags in [NvccFlag::parse(&words), NvccFlag::parse_for_gcc(&words)] {
                prop_assert_eq!(&NvccFlag::command_line(&flags), &words);
                for flag in flags {
                    prop_assert!(flag.is_malformed() || flag.value().is_some() == flag.takes_value());
                }
            }
        }

        #[test]
        fn every_spelling_of_a_row_reads_alike(row in 0..TABLE.len(), value in "[a-z0-9=,./-]{1,8}") {
            let Row { long, short, value: form, option, .. } = &TABLE[row];
            for name in [format!("--{long}"), format!("-{short}")] {
                let (spellings, expected) = match form {
                    ValueForm::NoValue => (vec![vec![name]], None),
                    _ => (vec![vec![format!("{name}={value}")], vec![name, value.clone()]], Some(&*value)),
                };
                for words in spellings {
                    let flags = NvccFlag::parse([words, vec!["a.cu".to_owned()]].concat());
                    prop_assert_eq!((flags[0].option(), flags[0].value()), (Some(*option), expected));
                    prop_assert!(flags.len() == 2 && flags[1].is_input() && !flags[0].is_malformed());
                }
            }
        }
    }
}
