Courses:
  courses-compete:
    means: The courses of a slot each fit alone, but not together.
    next: move a course to another slot, make its notebooks smaller, or add what they compete for
    stated: true
  lab-failed:
    means: A cell of a course's lab raises an exception.
    next: if all students meet it, correct the lab or its image; if only some do, look at their nodes and at what they share
  lab-hung:
    means: A cell of a course's lab does not end in time.
    next: see what the cell waits for, or raise the course's cell_timeout
  lab-needs-input:
    means: A cell of a course's lab waits for someone to type.
    next: give the cell the tag skip-execution, or let it read a variable from the course's env
  no-jupyter-kernel:
    means: The image has no Jupyter kernel for the lab's language.
    next: install the kernel in the image, or correct the course's image
  no-framework:
    means: The image lacks the framework that the course uses.
    next: install it in the image, or correct the course's image or framework
  volume-unreadable:
    means: The students' user may not read a course's volume, or may not write to one that is not read-only.
    next: change the owner or the mode of the volume's files, or set run_as_user
