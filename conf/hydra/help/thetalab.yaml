defaults:
  - default

template: |
  ${hydra.help.header}.

  Usage: thetalab ${hydra.help.app_name} [key=value ...] [--cfg job]

  Choose with GROUP=NAME, where the command has that group:

  $APP_CONFIG_GROUPS
  Options and their values, each set as in data.path=FILE:

  $CONFIG
