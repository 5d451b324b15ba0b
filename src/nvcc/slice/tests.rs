//! What goes and what stays. `tests/it/slicing.rs` checks with real nvcc that the code is the same.

use super::{Pass, slice};

fn text(library: &str, project: &str) -> String {
    format!(
        "# 0 \"a.cu\"\n# 1 \".cukiln/cuda/implicit.h\"\nint implicit();\n# 1 \"a.cu\"\n# 1 \".cukiln/torch/lib.h\"\n{library}\n# 2 \"a.cu\"\n{project}\n"
    )
}

/// Words that begin with `kept` must stay, and those that begin with `gone` must go.
#[track_caller]
fn check(pass: Pass, library: &str, project: &str) {
    let whole = text(library, project);
    let sliced = String::from_utf8(slice(&[whole.as_bytes()], pass).unwrap().remove(0).text).unwrap();
    assert_eq!(
        (sliced.matches("kept").count(), sliced.matches("gone").count()),
        (whole.matches("kept").count(), 0),
        "{sliced}"
    );
    assert!(
        sliced.contains("int implicit();")
            && sliced.ends_with(&format!("{project}\n"))
            && sliced.lines().count() == whole.lines().count(),
        "{sliced}"
    );
}

#[test]
fn names_are_looked_up_where_they_could_be_found() {
    let library = "namespace a { int x = kept; int y = gone; inline namespace v1 { int z = kept; } namespace v1 { int w = kept; } }
        namespace b { int x = gone; int q = kept; } namespace c { using namespace b; } namespace d = c;";
    check(Pass::Device, library, "int use = a::x + a::z + a::w + d::q + thing.y;");
}

#[test]
fn host_bodies_go_from_the_device_pass_alone() {
    let library = "inline int f() { return BODY; } constexpr int g() { return kept; } inline auto h() { return kept; }
        struct S { S() : m(BODY) { m++; } int used() { return BODY; } int unused(gone); virtual void v(kept); int m; };";
    let project = "int use = f() + g() + h() + S().used();";
    check(Pass::Device, &library.replace("BODY", "gone"), project);
    check(Pass::Host, &library.replace("BODY", "kept"), project);
}

#[test]
fn what_runs_at_load_stays_in_the_host_pass() {
    check(
        Pass::Host,
        "static Registrar kept1(1); static int kept2 = f(); int kept3() { return 1; } inline int gone() { return 1; } extern int gone2;",
        "",
    );
}

#[test]
fn a_friend_defined_in_its_class_keeps_the_class_in_the_host_pass() {
    check(
        Pass::Host,
        "class Error { friend void raise(int) { kept; } }; inline void raise(int);",
        "void use() { raise(1); }",
    );
}

#[test]
fn overloads_go_only_if_no_call_could_choose_them() {
    let library = "struct Used {}; struct Unused { explicit Unused(int); }; struct Converts { Converts(int); }; template <class T> struct Box {};
        void f(Used kept); void f(const Unused& gone); void f(Converts kept); template <class T> void f(Box<T> gone); struct Braced { int a, b; }; void g(Used); void g(Braced kept);";
    check(Pass::Device, library, "void use(Used used) { f(used); g({}); }");
}

#[test]
fn what_is_not_understood_stays() {
    check(
        Pass::Device,
        "int (*kept1)(int); template <int N, bool = N < 3> struct kept2 {};\n#pragma unheard_of\nint kept3();\nint gone();",
        "",
    );
    check(Pass::Device, "struct S { kept() template <>; };", "S s;");
    assert!(slice(&[text("int f( {", "").as_bytes()], Pass::Device).is_none());
}

#[test]
fn a_name_that_one_pass_reaches_is_kept_in_all() {
    let texts = ["int use;", "int use = reached();"].map(|project| text("int reached();", project));
    let slices = slice(&texts.each_ref().map(|text| text.as_bytes()), Pass::Device).unwrap();
    assert!(
        String::from_utf8_lossy(&slices[0].text).contains("int reached();") && slices[0].own_text != slices[1].own_text
    );
}

#[test]
fn mutated_text_never_panics() {
    let (library, project) =
        (include_str!("../../../tests/data/library.h"), include_str!("../../../tests/data/uses_library.cu"));
    let templates = "template <class T> requires A<T> && (B<T>) struct S<T*, 1> final : B<T> { S(int a) : b{a} {} ~S(); using U = V<T>; operator T() const; };
        template <class T> S<T*, 1>::~S() try {} catch (...) {} typedef int (*P)(int), Q[2]; extern \"C\" { enum class E { a = 1, b }; } namespace n = a::b;";
    let uncommented = |text: &str| text.lines().filter(|line| !line.starts_with("//")).collect::<Vec<_>>().join("\n");
    let seeds = [text(&uncommented(library), project), text(templates, "S<int*, 1> s(E::a);")].map(String::into_bytes);
    let mut turn = 0;
    let accepted = crate::nvcc::mutate::mutate("slicer", &seeds, 4000, |bytes| {
        turn += 1;
        slice(&[bytes], [Pass::Device, Pass::Host][turn % 2]).is_some()
    });
    assert!(accepted > 200, "too few mutations get past the lexer: {accepted}");
}
