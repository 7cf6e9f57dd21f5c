name: tape
description: Runs compiled tensor programs on a GPU or the CPU, through libtape.
publish_to: none
environment:
  sdk: ^3.4.0
