//! Cuts preprocessed C++ into tokens, pairs its brackets, and notes which file each token came from.

use rustc_hash::FxHashMap;

/// An identifier, keyword or operator, as a number.
pub(super) type Name = u32;

macro_rules! words {
    ($($constant:ident = $text:literal,)*) => {
        #[expect(non_camel_case_types, clippy::upper_case_acronyms, reason = "it numbers the constants below")]
        enum Numbered { $($constant),* }
        /// The words that the slicer looks for.
        pub(super) mod word {
            $(pub const $constant: super::Name = super::Numbered::$constant as super::Name;)*
        }
        const WORDS: &[&str] = &[$($text),*];
    };
}

words! {
    OTHER = "", OPEN_PAREN = "(", CLOSE_PAREN = ")", OPEN_BRACKET = "[", CLOSE_BRACKET = "]", OPEN_BRACE = "{", CLOSE_BRACE = "}",
    LESS = "<", GREATER = ">", SEMICOLON = ";", COLON = ":", COMMA = ",", ASSIGN = "=", STAR = "*", AMPERSAND = "&", TILDE = "~",
    SCOPE = "::", DOT = ".", ARROW = "->", STD = "std", LAUNCH = "<<<", STRING = "\"",
    NAMESPACE = "namespace", INLINE = "inline", EXTERN = "extern", STATIC = "static", TEMPLATE = "template",
    CLASS = "class", STRUCT = "struct", UNION = "union", ENUM = "enum", USING = "using", TYPEDEF = "typedef", FRIEND = "friend",
    OPERATOR = "operator", VIRTUAL = "virtual", OVERRIDE = "override", FINAL = "final", CONST = "const", VOLATILE = "volatile",
    CONSTEXPR = "constexpr", CONSTEVAL = "consteval", AUTO = "auto", CONCEPT = "concept", REQUIRES = "requires", TRY = "try", TYPENAME = "typename", RETURN = "return", CATCH = "catch",
    PUBLIC = "public", PRIVATE = "private", PROTECTED = "protected", STATIC_ASSERT = "static_assert", ATTRIBUTE = "__attribute__",
    ALIGNAS = "alignas", DECLTYPE = "decltype", NOEXCEPT = "noexcept", THROW = "throw", EXPLICIT = "explicit", ASM = "asm", TYPEOF = "__typeof__",
    DEVICE = "device", GLOBAL = "global", CONSTANT = "constant", SHARED = "shared", MANAGED = "managed", USED = "used",
}

/// The language calls on these without naming them.
const IMPLICIT: [&str; 13] = [
    "begin",
    "end",
    "get",
    "tuple_size",
    "tuple_element",
    "initializer_list",
    "type_info",
    "strong_ordering",
    "weak_ordering",
    "partial_ordering",
    "source_location",
    "align_val_t",
    "destroying_delete_t",
];

/// Other spellings of the words above.
const ALIASES: &[(&str, Name)] = &[
    ("__inline", word::INLINE),
    ("__inline__", word::INLINE),
    ("__attribute", word::ATTRIBUTE),
    ("__declspec", word::ATTRIBUTE),
    ("__decltype", word::DECLTYPE),
    ("__asm", word::ASM),
    ("__asm__", word::ASM),
    ("__typeof", word::TYPEOF),
    ("typeof", word::TYPEOF),
    ("__underlying_type", word::TYPEOF),
    ("_Static_assert", word::STATIC_ASSERT),
    ("__device__", word::DEVICE),
    ("__global__", word::GLOBAL),
    ("__constant__", word::CONSTANT),
    ("__shared__", word::SHARED),
    ("__managed__", word::MANAGED),
    ("__used__", word::USED),
    ("constructor", word::USED),
    ("__constructor__", word::USED),
    ("&&", word::AMPERSAND),
];

/// The names that are in use before any code mentions them.
pub(super) fn implicit() -> std::ops::Range<Name> {
    WORDS.len() as Name..(WORDS.len() + IMPLICIT.len()) as Name
}

/// Numbers the names of all passes of a file.
pub(super) struct Names<'a>(FxHashMap<&'a [u8], Name>);

impl<'a> Names<'a> {
    pub fn new() -> Self {
        Self(
            WORDS
                .iter()
                .chain(&IMPLICIT)
                .zip(0..)
                .chain(ALIASES.iter().map(|(text, name)| (text, *name)))
                .map(|(text, name)| (text.as_bytes(), name))
                .collect(),
        )
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    fn number(&mut self, text: &'a [u8]) -> Name {
        let next = self.0.len() as Name;
        *self.0.entry(text).or_insert(next)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Origin {
    /// What nvcc includes before the source. Generated code relies on it, so it is all kept.
    Implicit,
    /// The toolkit, the standard library, torch or Python.
    Library,
    /// The project, and libraries such as CUTLASS that are device code throughout.
    Project,
}

/// The kinds of `#` line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Marker,
    /// A pragma that changes a state until another changes it back.
    Lasting,
    /// A pragma that belongs to the declaration or statement after it.
    Binding,
    Unknown,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Token {
    pub start: u32,
    pub end: u32,
    pub name: Name,
    /// For an opening bracket, the index of its partner.
    pub partner: u32,
    pub origin: Origin,
    pub is_word: bool,
    /// Whether it ends in `_t`, as the names of type traits do.
    pub is_trait: bool,
    /// The pragma right before it that is not a lasting one.
    pub pragma: Option<Kind>,
}

/// Tokens, and where the pragmas before some of them begin.
pub(super) struct Lexed {
    pub tokens: Vec<Token>,
    pub pragma_starts: FxHashMap<usize, u32>,
}

pub(super) fn directive_kind(line: &[u8]) -> Kind {
    let mut words = line[1..].split(|byte| !is_word_byte(*byte)).filter(|word| !word.is_empty());
    match (words.next(), words.next().unwrap_or_default(), words.next().unwrap_or_default()) {
        (Some([b'0'..=b'9', ..]), ..) => Kind::Marker,
        (Some(b"pragma"), b"GCC", b"unroll" | b"ivdep") => Kind::Binding,
        (
            Some(b"pragma"),
            b"nv_exec_check_disable" | b"hd_warning_disable" | b"unroll" | b"nounroll" | b"nv_abi",
            _,
        ) => Kind::Binding,
        (Some(b"pragma"), b"GCC" | b"pack" | b"push_macro" | b"pop_macro" | b"once" | b"STDC", _) => Kind::Lasting,
        (Some(b"pragma"), name, _) if name.starts_with(b"nv_diag") || name.starts_with(b"diag") => Kind::Lasting,
        _ => Kind::Unknown,
    }
}

fn is_word_byte(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || byte == b'$' || byte >= 0x80
}

fn origin_of(path: &[u8]) -> Origin {
    let library = [&b"/"[..], b"<", b".cukiln/cuda/", b".cukiln/gcc/", b".cukiln/torch/", b".cukiln/python/"];
    if library.iter().any(|prefix| path.starts_with(prefix)) { Origin::Library } else { Origin::Project }
}

fn end_of_quoted(text: &[u8], start: usize) -> Option<usize> {
    let mut at = start + 1;
    loop {
        match *text.get(at)? {
            b'\\' => at += 2,
            b'\n' => return None,
            byte if byte == text[start] => return Some(at + 1),
            _ => at += 1,
        }
    }
}

fn end_of_raw_string(text: &[u8], quote: usize) -> Option<usize> {
    let open = quote + text[quote..].iter().take(18).position(|byte| *byte == b'(')?;
    let close = [b")", &text[quote + 1..open], b"\""].concat();
    Some(open + memchr::memmem::find(&text[open..], &close)? + close.len())
}

fn end_of_number(text: &[u8], start: usize) -> usize {
    let continues = |at: &usize| match text[*at] {
        b'+' | b'-' => b"eEpP".contains(&text[at - 1]),
        b'\'' => text.get(at + 1).is_some_and(|next| is_word_byte(*next)),
        byte => byte == b'.' || is_word_byte(byte),
    };
    (start + 1..text.len()).find(|at| !continues(at)).unwrap_or(text.len())
}

/// The end of the token at `start`, its name, and whether it is an identifier or keyword.
fn token<'a>(text: &'a [u8], start: usize, names: &mut Names<'a>) -> Option<(usize, Name, bool)> {
    const LONG: [&[u8]; 12] = [b"<<<", b"<=>", b"<<=", b"::", b"->", b"<<", b"<=", b">=", b"==", b"!=", b"&&", b"||"];
    Some(match text[start] {
        b'"' => (end_of_quoted(text, start)?, word::STRING, false),
        b'\'' => (end_of_quoted(text, start)?, word::OTHER, false),
        b'0'..=b'9' => {
            // A literal's suffix names its `operator""`.
            let number = &text[start..end_of_number(text, start)];
            let digits = number
                .iter()
                .position(|byte| *byte == b'_')
                .or(number.iter().rposition(|byte| !byte.is_ascii_alphabetic()).map(|at| at + 1));
            (start + number.len(), names.number(&number[digits.unwrap_or(0)..]), false)
        }
        byte if is_word_byte(byte) => {
            let end = (start..text.len()).find(|at| !is_word_byte(text[*at])).unwrap_or(text.len());
            match (&text[start..end], text.get(end)) {
                (b"R" | b"LR" | b"uR" | b"UR" | b"u8R", Some(b'"')) => {
                    (end_of_raw_string(text, end)?, word::STRING, false)
                }
                (name, _) => (end, names.number(name), true),
            }
        }
        byte => {
            let long = if b"<:->=!&|".contains(&byte) {
                LONG.iter().find(|long| text[start..].starts_with(long))
            } else {
                None
            };
            let end = start + long.map_or(1, |long| long.len());
            (end, names.number(&text[start..end]), false)
        }
    })
}

/// `None` for text with an unclosed literal, a comment or unpaired brackets.
pub(super) fn lex<'a>(text: &'a [u8], names: &mut Names<'a>) -> Option<Lexed> {
    u32::try_from(text.len()).ok()?;
    let (mut tokens, mut pragma_starts, mut open) =
        (Vec::<Token>::with_capacity(text.len() / 5), FxHashMap::default(), Vec::new());
    let (mut at, mut origin, mut pragma, mut main_file) = (0, Origin::Implicit, None, None);
    while let Some(&byte) = text.get(at) {
        if byte.is_ascii_whitespace() {
            at += 1;
        } else if byte == b'#' {
            let line = &text[at..memchr::memchr(b'\n', &text[at..]).map_or(text.len(), |length| at + length)];
            match (directive_kind(line), line.split(|byte| *byte == b'"').nth(1)) {
                (Kind::Marker, Some(path)) => match main_file {
                    None => main_file = Some(path),
                    Some(main) if origin != Origin::Implicit || path == main => origin = origin_of(path),
                    Some(_) => {}
                },
                (Kind::Marker | Kind::Lasting, _) => {}
                (kind, _) => {
                    pragma_starts.entry(tokens.len()).or_insert(at as u32);
                    pragma = if pragma == Some(Kind::Unknown) { pragma } else { Some(kind) };
                }
            }
            at += line.len();
        } else if text[at..].starts_with(b"/*") || text[at..].starts_with(b"//") {
            return None;
        } else {
            let (end, name, is_word) = token(text, at, names)?;
            match name {
                word::OPEN_PAREN | word::OPEN_BRACKET | word::OPEN_BRACE => open.push(tokens.len()),
                word::CLOSE_PAREN | word::CLOSE_BRACKET | word::CLOSE_BRACE => {
                    let (index, partner) = (tokens.len() as u32, open.pop()?);
                    tokens.get_mut(partner).filter(|opener| opener.name + 1 == name)?.partner = index;
                }
                // Removing a raw string could leave one of its lines looking like a directive.
                word::STRING if text[at..end].contains(&b'\n') => pragma = Some(Kind::Unknown),
                _ => {}
            }
            tokens.push(Token {
                start: at as u32,
                end: end as u32,
                name,
                partner: 0,
                origin,
                is_word,
                is_trait: text[at..end].ends_with(b"_t"),
                pragma: pragma.take(),
            });
            at = end;
        }
    }
    open.is_empty().then_some(Lexed { tokens, pragma_starts })
}
