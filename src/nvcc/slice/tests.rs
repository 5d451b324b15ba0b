//! What goes and what stays. `tests/it/slicing` checks with real nvcc that the code is the same.

use super::{Folders, Pass, Slice};

const LIBRARY: &str = ".cukiln/torch/lib.h";
const KERNEL: &str = "template <class T> __attribute__((global)) void kernel(T*) {}";

fn slice(texts: &[&[u8]], pass: Pass) -> Option<Vec<Slice>> {
    let folders = Folders { compiler: vec![".cukiln/gcc".to_owned()], libraries: vec![".cukiln/torch".to_owned()] };
    super::slice(texts, pass, &folders)
}

fn including(path: &str, library: &str, project: &str) -> String {
    let preamble =
        "# 0 \"<command-line>\"\n# 1 \".cukiln/torch/first.h\" 1\nint kept_first();\n# 0 \"<command-line>\" 2";
    format!("# 0 \"a.cu\"\n{preamble}\n# 1 \"a.cu\"\n# 1 \"{path}\" 1 3\n{library}\n# 2 \"a.cu\" 2\n{project}\n")
}

/// In each text, `kept` must stay wherever it is, and `gone` must go. What stays must not move.
#[track_caller]
fn check_texts(pass: Pass, texts: &[String]) {
    let slices = slice(&texts.iter().map(String::as_bytes).collect::<Vec<_>>(), pass).unwrap();
    for (whole, slice) in texts.iter().zip(slices) {
        let sliced = String::from_utf8(slice.text).unwrap();
        let places = |text: &str| -> Vec<Vec<usize>> {
            text.lines().map(|line| line.match_indices("kept").map(|(column, _)| column).collect()).collect()
        };
        assert!(places(&sliced) == places(whole) && !sliced.contains("gone"), "{sliced}");
        assert_eq!(slice.removed > 0, whole.contains("gone"), "{sliced}");
    }
}

#[track_caller]
fn check(pass: Pass, library: &str, project: &str) {
    check_texts(pass, &[including(LIBRARY, library, project)]);
}

fn lines(cases: &str) -> impl Iterator<Item = &str> {
    cases.lines().filter(|line| !line.starts_with('#'))
}

#[test]
fn a_name_keeps_its_declarations_in_every_scope() {
    let library = "namespace a { int f(int kept); using G = gone; struct S { void f(int kept); void g(gone); kept m; }; }
        namespace b { template <class T> concept f = kept1<T>; typedef gone H; constexpr int i = gone; using a::gone; }
        template <class kept> struct kept1; extern \"C\" { int j(int gone); } int begin(int kept); int kept2();
        template <class T> requires A<T> && (B<T>) || requires { 1; } auto k(T) noexcept(1) -> decltype(gone) {}
        template <class T> V<T>::V(T) : a(1), B<T>{gone} {} template <class T> W(T) -> W<gone>; inline int l(T* gone) {}";
    check(Pass::Host, library, "a::S s;\nvoid use() { s.f(1);\n#pragma unroll kept2()\n}");
}

#[test]
fn only_the_libraries_text_goes() {
    for path in ["main/a.h", "/usr/include/a.h", ".cukiln/cutlass/a.h", ".cukiln/torch/../../a.h", ".cukiln/torchy/a.h"]
    {
        check_texts(Pass::Device, &[including(path, "# 1 \".cukiln/torch/a.h\"\nint kept();", "")]);
    }
    check_texts(Pass::Device, &[including(".cukiln/gcc/bin/../lib/./a.h", "int gone();", "")]);
    check(Pass::Device, &format!("struct kept {{\n# 1 \"a.h\" 1\nint a;\n# 2 \"{LIBRARY}\" 2\n}}; int gone();"), "");
}

#[test]
fn what_needs_no_name_stays() {
    for library in lines(include_str!("../../../tests/data/slicer/unnamed.txt")) {
        check(Pass::Host, &format!("int gone(); {library}"), "");
    }
    check(Pass::Host, "#pragma unheard_of\nint kept();\n#pragma nv_exec_check_disable\nint gone();", "");
    check(
        Pass::Host,
        "void f(struct Tag* kept); struct S { class Other* kept; }; template <class U> struct gone;",
        "Tag* a; Other* U;",
    );
}

#[test]
fn a_class_keeps_the_members_that_need_no_name() {
    let class = "struct S : B { S(kept); ~S(kept); virtual void a(kept); void b(kept) final; operator kept();
        friend void c(S, kept); private: kept d; int (*kept)(); int NAME(); };";
    check(Pass::Host, &class.replace("NAME", "gone"), "S s;");
    check(Pass::Host, &class.replace("NAME", "kept"), "template struct T<S>;");
}

#[test]
fn plain_host_bodies_go_from_the_device_pass_alone() {
    let library = "inline int a() { return BODY; } int b() { return BODY;\n#pragma pack(kept)\n}
        struct S { S() : m(kept) { m = BODY; } int a() const& { return BODY; } };";
    check(Pass::Device, &library.replace("BODY", "gone"), "int use = a() + S();");
    check(Pass::Host, &library.replace("BODY", "kept"), "int use = a() + S();");
    let needed = "constexpr int a() { return kept; } inline auto a() { return kept; } template <class T> int a() { return kept; }
        __attribute__((device)) int a() { return kept; } template <> int a<1>() { return kept; } int a() {kept;}
        template <class T> struct S { int a() { return kept; } }; struct T { T() { ; ; ; ; } };
        struct U { __attribute__((device)) int b(); }; int U::b() { return kept; }
        constexpr int c() { { __attribute__((device)) int d(int = {}); } } int d(int) { return kept; }";
    check(Pass::Device, needed, "int use = a() + c() + S() + T();");
}

#[test]
fn what_may_instantiate_a_kernel_or_a_device_variable_stays() {
    for way in lines(include_str!("../../../tests/data/slicer/instantiating.txt")) {
        check(Pass::Device, &format!("inline void before() {{ gone; kernel; }} {KERNEL} {way}"), "");
    }
    let behind_pragma = format!("#pragma GCC push_options\nnamespace n {{ {KERNEL} }} int a;");
    check(Pass::Device, &format!("{behind_pragma} inline void f() {{ kept; n::kernel<int>; }} int gone();"), "");
    // Calling a function that is no template instantiates nothing more.
    let library = "inline void f() { for (auto a : b[0] < 1) kernel<kept>; } inline void g() { gone; f(); }";
    check(Pass::Device, &format!("{KERNEL} {library}"), "");
    // Nor does a template become another by sharing its name.
    let library = "namespace a { template <class T> void run(T); } void run(); inline void f() { gone; run(1); }";
    check(Pass::Device, library, &format!("{KERNEL} template <class T> void run(T* x) {{ kernel(x); }}"));
}

#[test]
fn what_may_instantiate_a_registration_stays_in_the_host_pass() {
    let libraries = "template <class T> struct Auto { static inline int done = add(); }; struct NAME : Auto<int> {};
        template <class T> struct Auto { static R r; }; template <class T> R Auto<T>::r(name<T>()); struct NAME : Auto<int> {};
        template <class T> R entry{1}; inline void NAME() { entry<int>; }";
    for library in libraries.lines() {
        let unused = library.replace("NAME", "gone");
        check(Pass::Host, &library.replace("NAME", "kept"), "Auto<char> a = entry<char>;");
        check(Pass::Device, &unused, "");
        check_texts(Pass::Host, &[including(".cukiln/gcc/a.h", &unused, "")]);
    }
    let declarations =
        "template <class T> extern A<T> f; template <class T> A f(T); struct A; template <class T> A f(A<T>& a);";
    check(Pass::Host, &format!("{declarations} inline void gone() {{ f(); }}"), "");
}

#[test]
fn all_texts_lose_the_same() {
    let common = "inline int a() { return gone; } int kept1(); struct S { int gone(); int b(kept); };";
    let texts = ["", "inline int c() { return kept1() + S().b(); }"].map(|more| format!("{common} {more}"));
    check_texts(Pass::Device, &texts.map(|library| including(LIBRARY, &library, "")));
    let own_text =
        |library, project| slice(&[including(LIBRARY, library, project).as_bytes()], Pass::Device).unwrap()[0].own_text;
    assert_eq!(own_text("int a;", "int b;"), own_text("int c;", "int b;"));
    assert_ne!(own_text("int a;", "int b;"), own_text("int a;", "int c;"));
}

#[test]
fn literals_hide_what_they_hold_and_odd_text_is_refused() {
    check(
        Pass::Device,
        "inline int gone() { R\"x(}\n#pragma gone\n)\")x\"; \"\\\"}\"; '}'; 1'0e+1; } a<::b> kept;",
        "",
    );
    for odd in ["int f( {", "int f(];", "/* a */", "int a<:1:>;", "char a = ';"] {
        assert!(slice(&[including(LIBRARY, odd, "").as_bytes()], Pass::Device).is_none(), "{odd}");
    }
}

#[test]
fn mutated_text_never_panics() {
    let library = include_str!("../../../tests/data/library.h").lines().filter(|line| !line.starts_with("//"));
    let library = library.collect::<Vec<_>>().join("\n").replace("__global__", "__attribute__((global))");
    let templates = "template <class T> requires A<T> && (B<T>) struct S<T*, 1> final : B<T> { S(int a) : b{a} {} ~S(); using U = V<T>; operator T() const; };
        template <class T> S<T*, 1>::~S() try {} catch (...) {} typedef int (*P)(int), Q[2]; extern \"C\" { enum class E { a = 1, b }; } namespace n = a::b;
        template <class T> [[nodiscard]] R v(T, a); struct alignas(8) A { friend int f(B) { return 1; } public: static inline R r{}; };";
    let seeds = [
        including(LIBRARY, &library, include_str!("../../../tests/data/uses_library.cu")),
        including(LIBRARY, templates, "S<int*, 1> s(E::a);"),
    ];
    let mut round = 0;
    let accepted = crate::nvcc::mutate::mutate("slicer", &seeds.map(String::into_bytes), 4000, |bytes| {
        round += 1;
        slice(&[bytes], [Pass::Device, Pass::Host][round % 2]).is_some()
    });
    assert!(accepted > 200, "too few mutations get past the lexer: {accepted}");
}
