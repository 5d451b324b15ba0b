//! `cukiln report`, as a page and as Markdown. Most manifests here are derived from that of the first example.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::{Value, json};

use crate::support::*;

/// The page and the Markdown for the example's manifest, with other variants in it.
fn report_of(variants: Vec<Value>) -> (String, String) {
    let (project, mut manifest) = (Project::empty_in("report"), TILE_OPS.manifest());
    manifest["variants"] = variants.into();
    project.write("manifest.json", manifest.to_string()).cukiln("report manifest.json --out report.html").ok();
    (project.read("report.html"), project.cukiln("report manifest.json --markdown").ok().stdout)
}

fn variant(cuda: &str) -> Value {
    named(&TILE_OPS.manifest()["variants"], cuda).clone()
}

/// The variant for CUDA 13.0 with only some of its sections, none of which has a `require` of its own.
fn with_sections(names: &[&str]) -> Value {
    let mut variant = variant("cu130");
    let mut sections: Vec<_> = names.iter().map(|name| named(&variant["sections"], name).clone()).collect();
    sections.iter_mut().for_each(|section| section["require"] = Value::Null);
    variant["sections"] = sections.into();
    variant
}

/// Each piece of a text that lies between two marks.
fn between<'a>(text: &'a str, start: &str, end: &str) -> Vec<&'a str> {
    text.split(start).skip(1).map(|rest| rest.split_once(end).unwrap().0).collect()
}

fn without_tags(html: &str) -> String {
    between(&format!(">{html}<"), ">", "<").concat()
}

fn findings(markdown: &str) -> Vec<&str> {
    between(markdown, "### What needs attention\n\n", "\n\n")[0].lines().collect()
}

#[test]
fn the_report_is_one_page_with_every_variant() {
    let project = Project::new("");
    project.cukiln("report --out report.html").arg(TILE_OPS.path("build")).ok();
    let page = project.read("report.html");
    let details = ["<th>B300 (10.3)</th>", "runs SASS 10.3a", "10.3a dropped: needs CUDA 12.9", "<th>nvcc</th>"];
    has(&page, &details);
    assert!(["://", "<script", "src=", "url("].iter().all(|outside| !page.contains(outside)));
    assert_eq!(
        between(&page, "<h2>", "<"),
        ["What needs attention", "Where each variant runs", "Each variant in detail"]
    );
    assert_eq!(page.matches("<details class=\"variant\">").count(), 3);
    let targets = BTreeSet::from_iter(between(&page, "<section id=\"", "\""));
    assert_eq!((targets.len(), &targets), (3, &BTreeSet::from_iter(between(&page, "href=\"#", "\""))));

    let markdown = TILE_OPS.cukiln("report --markdown build").ok().stdout;
    assert_eq!(page.matches("<li>").count(), findings(&markdown).len());
    for row in between(between(&page, "<tbody>", "</tbody>")[0], "<tr>", "</tr>") {
        has(&markdown, &[&format!("\n| {} |\n", without_tags(&row.replace("<td", " | <td")))]);
    }
    insta::assert_snapshot!("report_markdown", markdown);
}

#[test]
fn wheels_of_different_sources_are_not_reported_as_one_build() {
    let project = Project::quick("8.0").stable();
    project.cukiln("wheel --version 1").ok();
    project.variant("cuda = \"13.4\"").append("main/a.cu", "// This is an edit.").cukiln("wheel --version 2").ok();
    project.cukiln("report dist --markdown").fails(2, &["were built from different sources", "remove the older one"]);
}

#[test]
fn a_section_keeps_its_colour_where_another_is_skipped() {
    let (page, _) = report_of(vec![variant("cu126"), variant("cu130")]);
    let mut colours = BTreeMap::<_, BTreeSet<_>>::new();
    for entry in between(&page, "<span><i style=\"background:", "</span>") {
        let (colour, section) = entry.split_once("\"></i>").unwrap();
        colours.entry(section).or_default().insert(colour);
    }
    let distinct: BTreeSet<_> = colours.values().flatten().collect();
    assert!(colours.len() == 3 && distinct.len() == 3 && colours.values().all(|own| own.len() == 1), "{colours:?}");
}

#[test]
fn fifty_variants_have_no_more_findings_than_three() {
    let three = ["cu126", "cu128", "cu130"].map(variant);
    let renamed = |(number, variant): (usize, &Value)| {
        let mut variant = variant.clone();
        variant["name"] = format!("{}-cp{number}", variant["name"].as_str().unwrap()).into();
        variant
    };
    let (page, markdown) = report_of(three.iter().cycle().take(50).enumerate().map(renamed).collect());
    assert_eq!(findings(&markdown).len(), findings(&report_of(three.into()).1).len());
    has(&markdown, &["(blackwell in all 34 variants with CUDA 12.6, 12.8)"]);
    assert_eq!((page.matches("class=\"grid\"").count(), page.matches("<th scope=\"row\">").count()), (1, 50));
}

#[test]
fn the_grid_claims_no_gpu_that_a_section_or_a_source_lacks() {
    let mut mixed = with_sections(&["generic"]);
    let hopper = with_sections(&["hopper"])["sections"][0]["sources"][0].clone();
    mixed["sections"][0]["sources"].as_array_mut().unwrap().push(hopper);
    for (variant, section) in [(with_sections(&["generic", "hopper"]), "hopper"), (mixed, "generic")] {
        let (_, markdown) = report_of(vec![variant]);
        let row = markdown.lines().find(|line| line.starts_with("| torch")).unwrap();
        assert_eq!(row.matches("native").count(), 1, "{markdown}");
        has(findings(&markdown)[0], &["**Problem:** Cannot run on T4 (7.5), A100 (8.0)", &format!("({section} in")]);
    }
}

#[test]
fn a_build_without_findings_says_so() {
    let mut for_cpu = with_sections(&[]);
    let skipped = json!({"name": "gemm", "built": false, "reason": "it is for the cuda backend", "sass": [], "ptx": [],
        "notes": [], "sources": []});
    (for_cpu["name"], for_cpu["cuda"]) = (json!("torch212-cxx11-cpu-x86_64-linux"), Value::Null);
    for_cpu["sections"] = json!([skipped]);
    let (page, markdown) = report_of(vec![for_cpu.clone(), with_sections(&["hopper"])]);
    has(&page, &["Nothing needs attention", ">no device code</td>"]);
    has(&markdown, &["Nothing needs attention"]);
    for variants in [vec![for_cpu], Vec::new()] {
        has(&report_of(variants).0, &["Nothing needs attention", "No variant has device code"]);
    }
}

#[test]
fn all_that_a_manifest_flags_is_found_and_stays_text() {
    let mut variant = with_sections(&["generic"]);
    variant["release"] = false.into();
    let asked = json!({"sass": ["8.0", "8.9"], "ptx": []});
    variant["wrapped"] = json!({"backend": "<u>", "asked": asked, "not_compiled_here": ["a`<u>.so"]});
    let section = &mut variant["sections"][0];
    (section["name"], section["require"]) = (json!("<u>\"|"), json!(["V100", "Thor"]));
    section["sources"][0]["path"] = "<u>.cu".into();
    section["sources"][0]["images"][0]["code"][0]["hollow"] = true.into();
    variant["name"] = "torch212-cxx11-cu130-aarch64-linux".into();
    variant["system"] = "aarch64-linux".into();
    let (page, markdown) = report_of(vec![variant]);
    let expected = [
        "required V100 (7.0)",
        "is empty or only traps on 7.5",
        "Not a release",
        "No compile",
        "left out 8.9",
        "Only PTX serves Thor",
    ];
    assert_eq!(findings(&markdown).len(), expected.len(), "{markdown}");
    findings(&markdown).iter().zip(expected).for_each(|(line, text)| has(line, &[text]));
    has(&page, &expected);
    assert!(!page.contains("<u>") && !markdown.contains("<u>"), "{markdown}");
}

#[test]
fn the_list_that_exec_writes_is_refused_with_a_way_out() {
    let project = Project::empty_in("report");
    project.cukiln("exec --manifest objects.json -- true").ok();
    project.cukiln("report objects.json --markdown").fails(2, &["the objects of `cukiln exec`", "`cukiln check`"]);
}
