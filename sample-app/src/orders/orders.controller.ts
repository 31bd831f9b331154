import { Body, Controller, Post, Req, UseGuards } from '@nestjs/common';
import { DedupOnce } from 'cachewall/nest';
import { IsWhole, MAX_ID } from '../common/validation.js';
import { CustomerGuard, type CustomerRequest } from '../customers/customer.guard.js';
import { type Order, OrdersService } from './orders.service.js';

class NewOrder {
  @IsWhole(1, MAX_ID) productId!: number;
  @IsWhole(1, 100) quantity!: number;
}

@Controller('orders')
@UseGuards(CustomerGuard)
export class OrdersController {
  constructor(private readonly orders: OrdersService) {}

  // A retry with the same Idempotency-Key gets the first reply, from any instance, and orders nothing.
  @Post()
  @DedupOnce({ scope: (request: CustomerRequest) => request.customerId })
  place(@Req() request: CustomerRequest, @Body() { productId, quantity }: NewOrder): Promise<Order> {
    return this.orders.place(request.customerId, productId, quantity);
  }
}
