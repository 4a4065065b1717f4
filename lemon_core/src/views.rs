//! Bindings of `lemon-image`'s augmentation.

use lemon_image::{Crop, Plan, Renderer, Source, Step};
use numpy::{IntoPyArray, PyArray1, PyReadonlyArray3, PyUntypedArrayMethods};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

type Planes<'py> = Bound<'py, PyArray1<u8>>;
/// Size, crop, flip and named steps.
type PlanTuple = (u32, Crop, bool, Vec<(String, f64)>);

#[derive(FromPyObject)]
struct View {
    size: u32,
    area: (f32, f32),
    flip: f32,
    jitter: f32,
    strengths: (f32, f32, f32, f32),
    grey: f32,
    blur: f32,
    sigma: (f32, f32),
    noise: f32,
    solarise: f32,
}

impl From<View> for lemon_image::View {
    fn from(view: View) -> Self {
        let View { size, area, flip, jitter, strengths, grey, blur, sigma, noise, solarise } = view;
        Self { size, area, flip, jitter, strengths, grey, blur, sigma, noise, solarise }
    }
}

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_function(wrap_pyfunction!(multi_crop, module)?)?;
    module.add_function(wrap_pyfunction!(plan_views, module)?)?;
    module.add_function(wrap_pyfunction!(render_view, module)?)
}

fn value_error(error: lemon_image::Error) -> PyErr {
    PyValueError::new_err(error.to_string())
}

/// From a JPEG's bytes, or an array of pixels.
fn source(picture: &Bound<'_, PyAny>) -> PyResult<Source> {
    if let Ok(jpeg) = picture.extract::<&[u8]>() {
        return picture.py().detach(|| Source::from_jpeg(jpeg)).map_err(value_error);
    }
    let array: PyReadonlyArray3<u8> = picture.extract()?;
    Source::from_rgb(array.shape()[1], array.shape()[0], array.as_slice()?).map_err(value_error)
}

fn plans(size: (u32, u32), views: Vec<View>, seed: u64) -> PyResult<Vec<Plan>> {
    let views: Vec<_> = views.into_iter().map(Into::into).collect();
    lemon_image::plan_views(size, &views, seed).map_err(value_error)
}

fn render<'py>(py: Python<'py>, source: &Source, plans: &[Plan]) -> PyResult<Vec<Planes<'py>>> {
    thread_local!(static RENDERER: std::cell::RefCell<Renderer> = Default::default());
    let views: Result<Vec<_>, _> = py.detach(|| {
        RENDERER.with_borrow_mut(|renderer| {
            plans.iter().map(|plan| renderer.render(source, plan)).collect()
        })
    });
    Ok(views.map_err(value_error)?.into_iter().map(|view| view.into_pyarray(py)).collect())
}

#[pyfunction]
fn multi_crop<'py>(
    picture: &Bound<'py, PyAny>,
    views: Vec<View>,
    seed: u64,
) -> PyResult<Vec<Planes<'py>>> {
    let source = source(picture)?;
    render(picture.py(), &source, &plans(source.size(), views, seed)?)
}

#[pyfunction]
fn plan_views(size: (u32, u32), views: Vec<View>, seed: u64) -> PyResult<Vec<PlanTuple>> {
    let tuple =
        |plan: Plan| (plan.size, plan.crop, plan.flip, plan.steps.into_iter().map(named).collect());
    Ok(plans(size, views, seed)?.into_iter().map(tuple).collect())
}

#[pyfunction]
fn render_view<'py>(picture: &Bound<'py, PyAny>, plan: PlanTuple) -> PyResult<Planes<'py>> {
    let (size, crop, flip, steps) = plan;
    let steps = steps.iter().map(|(name, amount)| step(name, *amount)).collect::<PyResult<_>>()?;
    Ok(render(picture.py(), &source(picture)?, &[Plan { size, crop, flip, steps }])?.remove(0))
}

fn named(step: Step) -> (String, f64) {
    let (name, amount) = match step {
        Step::Brightness(factor) => ("brightness", factor.into()),
        Step::Contrast(factor) => ("contrast", factor.into()),
        Step::Saturation(factor) => ("saturation", factor.into()),
        Step::Hue(turns) => ("hue", turns.into()),
        Step::Grey => ("grey", 0.0),
        Step::Blur(sigma) => ("blur", sigma.into()),
        Step::Noise(seed) => ("noise", seed.into()),
        Step::Solarise => ("solarise", 0.0),
    };
    (name.into(), amount)
}

fn step(name: &str, amount: f64) -> PyResult<Step> {
    Ok(match name {
        "brightness" => Step::Brightness(amount as f32),
        "contrast" => Step::Contrast(amount as f32),
        "saturation" => Step::Saturation(amount as f32),
        "hue" => Step::Hue(amount as f32),
        "grey" => Step::Grey,
        "blur" => Step::Blur(amount as f32),
        "noise" => Step::Noise(amount as u32),
        "solarise" => Step::Solarise,
        _ => return Err(PyValueError::new_err(format!("unknown step {name:?}"))),
    })
}
