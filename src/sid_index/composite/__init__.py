"""Several graph indexes searched as one: route, search the parts, merge. Local or remote alike."""
