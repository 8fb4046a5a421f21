// The end of a build: its last stage becomes a version of the template.
#pragma once

#include "templates/build/stage.h"

namespace space::templates {

// Stores the disk, boots it once unless the job is lazy, and publishes it. A version that the template
// already has is published again as it is.
Status publish_version(const BuildContext& context, ImageImporter& importer, const Stage& last);

}  // namespace space::templates
