type: google.api.Service
config_version: 3
http:
  rules:
    - selector: topoplace.v1.PlacementService.ReportNode
      put: "/v1/nodes/{name}"
      body: "*"
    - selector: topoplace.v1.PlacementService.Heartbeat
      post: "/v1/nodes/{name}:heartbeat"
      body: "*"
    - selector: topoplace.v1.PlacementService.ReportAllocations
      put: "/v1/nodes/{name}/allocations"
      body: "*"
    - selector: topoplace.v1.PlacementService.UpdateNode
      patch: "/v1/nodes/{name}"
      body: "*"
    - selector: topoplace.v1.PlacementService.DrainNode
      post: "/v1/nodes/{name}:drain"
      body: "*"
    - selector: topoplace.v1.PlacementService.PlanDrain
      post: "/v1/drain"
      body: "*"
    - selector: topoplace.v1.PlacementService.GetNode
      get: "/v1/nodes/{name}"
    - selector: topoplace.v1.PlacementService.WatchNode
      get: "/v1/nodes/{name}/watch"
    - selector: topoplace.v1.PlacementService.ListNodes
      get: "/v1/nodes"
    - selector: topoplace.v1.PlacementService.DeleteNode
      delete: "/v1/nodes/{name}"
    - selector: topoplace.v1.PlacementService.ListNodeVersions
      get: "/v1/nodes/{name}/versions"
    - selector: topoplace.v1.PlacementService.CompareNodeVersions
      get: "/v1/nodes/{name}/changes"
    - selector: topoplace.v1.PlacementService.Import
      post: "/v1/import"
      body: "*"
    - selector: topoplace.v1.PlacementService.Place
      post: "/v1/place"
      body: "*"
    - selector: topoplace.v1.PlacementService.Reserve
      post: "/v1/reservations"
      body: "*"
    - selector: topoplace.v1.PlacementService.Confirm
      post: "/v1/reservations/{name}:confirm"
      body: "*"
    - selector: topoplace.v1.PlacementService.Renew
      post: "/v1/reservations/{name}:renew"
      body: "*"
    - selector: topoplace.v1.PlacementService.Resize
      post: "/v1/reservations/{name}:resize"
      body: "*"
    - selector: topoplace.v1.PlacementService.Observe
      post: "/v1/reservations/{name}:observe"
      body: "*"
    - selector: topoplace.v1.PlacementService.Release
      delete: "/v1/reservations/{name}"
    - selector: topoplace.v1.PlacementService.GetReservation
      get: "/v1/reservations/{name}"
    - selector: topoplace.v1.PlacementService.ListReservations
      get: "/v1/reservations"
    - selector: topoplace.v1.PlacementService.GetReservationHistory
      get: "/v1/reservations/{name}/history"
    - selector: topoplace.v1.PlacementService.Watch
      get: "/v1/watch"
    - selector: topoplace.v1.PlacementService.GetCapacity
      post: "/v1/capacity"
      body: "*"
    - selector: topoplace.v1.PlacementService.GetFragmentation
      get: "/v1/fragmentation"
    - selector: topoplace.v1.PlacementService.PlanRepack
      post: "/v1/repack"
      body: "*"
    - selector: topoplace.v1.PlacementService.ApplyRepack
      post: "/v1/repacks"
      body: "*"
    - selector: topoplace.v1.PlacementService.ListRepacks
      get: "/v1/repacks"
    - selector: topoplace.v1.PlacementService.CancelRepack
      post: "/v1/repacks/{name}:cancel"
      body: "*"
    - selector: topoplace.v1.PlacementService.SetQuota
      put: "/v1/quotas/{namespace}"
      body: "*"
    - selector: topoplace.v1.PlacementService.ListQuotas
      get: "/v1/quotas"
    - selector: topoplace.v1.PlacementService.DeleteQuota
      delete: "/v1/quotas/{namespace}"
    - selector: topoplace.v1.PlacementService.GetUsage
      get: "/v1/usage"
    - selector: topoplace.v1.PlacementService.GetStatus
      get: "/v1/status"
    - selector: topoplace.v1.PlacementService.Backup
      get: "/v1/backup"
    - selector: topoplace.v1.PlacementService.Resume
      post: "/v1/resume"
      body: "*"
