# @package _global_
# Photo OCR, trained on synthetic pictures. `thetalab ocr` reads with the run.
defaults:
  - override /model: ocr

data:
  name: synthetic_scenes
