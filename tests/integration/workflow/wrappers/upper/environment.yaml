channels: []
dependencies: []
