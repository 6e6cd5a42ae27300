//! The flags of `heddle run` that put each task in an image.

use heddle_api::{ImageReference, JobRequest, Mount, SecretReference};

#[derive(clap::Args)]
#[command(next_help_heading = "Image")]
pub struct ImageFlags {
    /// Run each task in this image, named as for `docker run`, or as oci:PATH:TAG for a layout on the
    /// node. Without a command, the image's own runs
    #[arg(long, value_name = "REF")]
    image: Option<ImageReference>,

    /// Show a path of the node, a relative path in the task's folder, or "tmpfs" at TARGET in the image
    #[arg(long, value_name = "SOURCE:TARGET[:ro]", requires = "image")]
    mount: Vec<Mount>,

    /// Run this program in place of the image's entry point. Give "" for none
    #[arg(long, value_name = "PROGRAM", requires = "image")]
    entrypoint: Option<String>,

    /// The secret with the registry's login: USER:PASSWORD, or Docker's config.json [default: your
    /// secret docker-config, if you have one]
    #[arg(long, value_name = "NAME", requires = "image")]
    image_login: Option<SecretReference>,
}

impl ImageFlags {
    pub fn add_to(&self, job: JobRequest) -> JobRequest {
        let words =
            |program: &String| Vec::from_iter((!program.is_empty()).then(|| program.clone()));
        JobRequest {
            image: self.image.clone(),
            mounts: self.mount.clone(),
            entrypoint: self.entrypoint.as_ref().map(words),
            image_login: self.image_login.clone(),
            ..job
        }
    }
}
