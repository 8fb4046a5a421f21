// An operator publishes a template of its own tenant by having it copied to a shared one of the same name.
// Being a copy, it is stored under the shared keys, and other tenants' sandboxes need nothing of the
// original.
#pragma once

#include "control/control.h"

namespace space::control {

// Whether it is shared, or has been published.
bool is_public(const Control& control, const node::TemplateRecord& record);
// Copies the tagged versions and the default one, in place of those that it copied before, and waits for
// that.
Status publish_template(Control& control, const Principal& principal, const node::TemplateRecord& record);
Status unpublish_template(Control& control, const Principal& principal, const node::TemplateRecord& record);

}  // namespace space::control
