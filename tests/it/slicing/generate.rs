//! Makes a random library and a source that uses it, from the forms in `tests/data/slicer`.
//!
//! Each form gets a namespace of its own, so any mix is valid C++, while their names clash across namespaces.

const START: &str = r#"
extern "C" int mark(int);
struct Mark { Mark(int id) { mark(id); } };
template <int N> struct Int { static constexpr int value = N; };
template <bool> struct If { using type = int; };
template <class, class T> using Second = T;
template <class T> __host__ __device__ T make();
constexpr int one = 1;
"#;

const SPECIFIERS: [&str; 4] = [
    "__host__ __device__ constexpr",
    "constexpr __host__ __device__ inline",
    "__attribute__((always_inline)) __host__ __device__ constexpr",
    "constexpr",
];
const BRANCHES: [&str; 6] = ["1", "1", "1", "1", "__CUDA_ARCH__ < 900", "__CUDA_ARCH__ != 860"];

/// A header, and a source with the function `run`, which prints what the host computes.
pub struct Generated {
    pub library: String,
    pub source: String,
}

struct Generator {
    state: u64,
    /// Numbers namespaces, names and marks.
    counter: usize,
    is_cxx20: bool,
    library: String,
}

impl Generator {
    fn below(&mut self, limit: usize) -> usize {
        self.state = self.state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.state >> 33) as usize % limit
    }

    fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())]
    }

    /// The parts of a random form with this label, with names filled in. One in `rarity` of them is shared.
    fn form(&mut self, forms: &str, label: &str, rarity: usize) -> Vec<String> {
        let lines = forms.lines().filter(|line| !line.starts_with('#'));
        let lines =
            lines.filter_map(|line| line.strip_prefix("20: ").map_or(Some(line), |rest| self.is_cxx20.then_some(rest)));
        let is_plain = |line: &&str| !line.starts_with("start: ") && !line.starts_with("end: ");
        let fitting: Vec<_> = lines.filter_map(|line| line.strip_prefix(label)).filter(is_plain).collect();
        self.counter += 1;
        let mut form = self.pick(&fitting).replace("$f", self.pick(&SPECIFIERS));
        let first_shared = self.below(5);
        for (index, placeholder) in ["$a", "$b", "$c"].into_iter().enumerate() {
            let name = match self.below(rarity) {
                0 => format!("shared{}", (first_shared + index) % 5),
                _ => format!("name{}_{index}", self.counter),
            };
            form = form.replace(placeholder, &name);
        }
        let form = form.replace("$n", &format!("::n{}", self.counter)).replace("$u", &self.counter.to_string());
        // A constraint may hold `||` too, but never before `requires`.
        let parts = form.replace("|| requires", "or requires");
        parts.split("||").map(|part| part.trim().to_owned()).collect()
    }

    /// Adds a chain of forms that hand on a constant, and returns an expression for it.
    fn value(&mut self) -> String {
        let mut value = (1 + self.below(1000)).to_string();
        for _ in 0..=self.below(4) {
            let parts = self.form(include_str!("../../data/slicer/values.txt"), "", 3);
            let [twin, declaration, usage] = &parts[..] else { panic!("{parts:?}") };
            let twin = if twin == "=" { declaration.replace("$v", "-1") } else { twin.replace("$v", &value) };
            let declaration = declaration.replace("$v", &value);
            let usage = usage.replace("$v", &value);
            let number = self.counter;
            let branch = self.pick(&BRANCHES);
            self.library += &format!(
                "namespace n{number} {{ {twin}\nnamespace inner {{\n#if {branch}\n{declaration}\n#endif\n\
                 __host__ __device__ constexpr int use{number}() {{ return {usage}; }} }} }}\n"
            );
            value = format!("::n{number}::inner::use{number}()");
        }
        value
    }

    /// Adds a chain of forms that instantiate a template with an effect, and returns the project's statement.
    fn effect(&mut self) -> String {
        let labels = [vec!["start: "], vec![""; self.below(4)], vec!["end: "]].concat();
        let mut statement = String::new();
        for label in labels {
            let parts = self.form(include_str!("../../data/slicer/effects.txt"), label, 12);
            let inner = statement.replace("$t", if label == "end: " { "Int<1>" } else { "T" });
            self.library += &format!("namespace n{} {{ {} }}\n", self.counter, parts[0].replace("$s", &inner));
            statement = parts[1].clone();
        }
        statement
    }
}

pub fn generate(seed: u64, is_cxx20: bool) -> Generated {
    let state = u64::from_le_bytes(cukiln::Digest::of(seed.to_le_bytes()).0[..8].try_into().unwrap());
    let mut generator = Generator { state, counter: 0, is_cxx20, library: START.to_owned() };
    let mut device = String::new();
    let mut host = String::new();
    for _ in 0..90 {
        let value = generator.value();
        match generator.below(4) {
            0 => {}
            1 => host += &format!("  mark({value});\n"),
            _ => device += &format!("  *x++ = {value};\n"),
        }
    }
    // Without a GPU a launch fails, and no more.
    for _ in 0..25 {
        host += &format!("  {}\n", generator.effect());
    }
    let mark = "#include <cstdio>\nint mark(int id) { printf(\"%d\\n\", id); fflush(stdout); return id; }";
    let source = format!("{mark}\n__global__ void k(int* x) {{\n{device}}}\nextern \"C\" void run() {{\n{host}}}\n");
    Generated { library: generator.library, source }
}
