// An operator publishes a template of its own tenant by having it copied to a shared one of the same name.
// Being a copy, it is stored under the shared keys, and other tenants' sandboxes need nothing of the
// original.
#pragma once

#include "templates/build/builds.h"
#include "templates/catalog/templates.h"

namespace space::templates {

class Publisher {
 public:
  Publisher(Templates& templates, TemplateBuilds& builds) : templates_(templates), builds_(builds) {}

  // Whether it is shared, or has been published.
  bool is_public(const TemplateRecord& record) const;
  // Copies the tagged versions and the default one, in place of those that it copied before, and waits for
  // that.
  Status publish(const tenants::Principal& principal, const TemplateRecord& record);
  Status unpublish(const tenants::Principal& principal, const TemplateRecord& record);

 private:
  Templates& templates_;
  TemplateBuilds& builds_;
};

}  // namespace space::templates
